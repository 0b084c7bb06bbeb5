// Scheduler: why a job waits, in one short sentence.
#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/dispatcher/scheduler/scheduler.hpp"

namespace gpuherd {

using Cause = Obstacle::Cause;

std::string Scheduler::why_waiting(JobId id) const {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return "";
  const Job& job = found->second;
  if (job.phase == Job::Phase::held) return "waits for the client that runs it in the foreground";
  if (const auto awaited = dependencies_.awaited_by(id)) {
    return awaited->size() == 1
               ? fmt::format("waits for job {}", awaited->first.value)
               : fmt::format("waits for jobs {}-{}", awaited->first.value, awaited->last.value);
  }
  const auto* command = std::get_if<CommandRequest>(&job.request.work);
  if (job.phase == Job::Phase::running) return command != nullptr ? "" : why_no_device(job);
  if (queue_paused_) return "the queue is paused";
  if (command != nullptr && command->gpus == 0) return "waits for a free core";
  const std::string why = why_no_device(job);
  return why.empty() ? "waits for its turn" : why;
}

std::optional<Obstacle> Scheduler::obstacle(const Job& job, DeviceIndex device) const {
  const std::string& id = devices_[device].id;
  const WorkerTrack& worker = kernels_.worker(device);
  const DeviceBooking& booking = commands_.booking(device);
  if (!worker.set_aside_reason().empty())
    return {{Cause::set_aside, fmt::format("{} is set aside ({})", id, worker.set_aside_reason())}};
  if (paused_devices_[device] && job.phase != Job::Phase::running)
    return {{Cause::paused, id + " is paused"}};
  if (const auto* command = std::get_if<CommandRequest>(&job.request.work)) {
    if (!booking.fits_now(command->memory)) return booking.obstacle(command->memory);
  } else if (!booking.has_room_for_worker() && !worker.has_context()) {
    return booking.jobs() > 0 ? Obstacle{Cause::taken, id + " is taken"} : booking.obstacle({});
  }
  return std::nullopt;
}

std::string Scheduler::why_no_device(const Job& job) const {
  const auto* command = std::get_if<CommandRequest>(&job.request.work);
  std::vector<DeviceIndex> wanted =
      command != nullptr ? command->devices : std::vector<DeviceIndex>();
  for (DeviceIndex device = 0; command == nullptr && device < devices_.size(); ++device) {
    if (std::get<KernelRequest>(job.request.work).devices[device]) wanted.push_back(device);
  }
  std::vector<Obstacle> obstacles;
  for (const DeviceIndex device : wanted) {
    if (auto found = obstacle(job, device)) obstacles.push_back(std::move(*found));
  }
  const std::uint32_t count = command != nullptr ? command->gpus : 1;
  if (obstacles.empty() || wanted.size() - obstacles.size() >= count) return "";

  std::string need = count == 1 ? "a device" : counted(count, "device");
  if (command != nullptr && command->memory)
    need = format_size(*command->memory) + (count == 1 ? "" : " on each of " + need);
  const Obstacle& chief = *std::ranges::max_element(obstacles, {}, [](const Obstacle& candidate) {
    return std::pair(candidate.cause, candidate.free_bytes);
  });
  if (chief.cause != Cause::taken || obstacles.size() == 1)
    return fmt::format("needs {}; {}", need, chief.text);
  if (obstacles.size() == wanted.size()) return fmt::format("needs {}; all are taken", need);
  return fmt::format("needs {}; {} of {} are taken", need, obstacles.size(), wanted.size());
}

}  // namespace gpuherd
