#include "gpuherd/dispatcher/placement/placement.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

Placement::Placement(std::vector<DeviceSpec> devices, const SchedulerLimits& limits)
    : devices_(std::move(devices)),
      kernels_(devices_, limits.jobs_with_open_files, bookings_, decisions_),
      commands_(devices_, limits, bookings_, kernels_, grants_, decisions_) {
  for (const DeviceSpec& device : devices_) bookings_.emplace_back(device, limits.jobs_per_device);
}

void Placement::add(WorkId job, Rank rank, const Needs& needs) {
  std::visit(Overloaded{[&](const KernelRequest& request) { kernels_.add(job, rank, request); },
                        [&](const CommandRequest& request) { commands_.add(job, rank, request); },
                        [&](NodeRequest request) { nodes_.add(job, rank, request); }},
             needs);
}

void Placement::withdraw(WorkId job, Rank rank, const Needs& needs, Time now) {
  std::visit(Overloaded{[&](const KernelRequest& /*request*/) {
                          kernels_.stop(job, JobState::cancelled, "", now);
                          kernels_.forget(job);
                        },
                        [&](const CommandRequest& request) { commands_.withdraw(rank, request); },
                        [&](NodeRequest request) { nodes_.withdraw(rank, request); }},
             needs);
}

void Placement::release(WorkId job, const Needs& needs, bool began, Time now) {
  std::visit(Overloaded{[&](const KernelRequest& /*request*/) { kernels_.forget(job); },
                        [&](const CommandRequest& /*request*/) { commands_.release(job); },
                        [&](NodeRequest request) { nodes_.release(job, request, began, now); }},
             needs);
}

void Placement::set_paused(bool whole_queue, const DeviceSet& devices) {
  queue_paused_ = whole_queue;
  paused_devices_ = whole_queue ? ~DeviceSet() : devices;
}

void Placement::decide(Time now, Hold hold, const std::set<WorkId>& waiters, Decisions& decisions) {
  kernels_.act_on_deadlines(now);
  KernelAccess access{.paused = paused_devices_ | grants_.paused(), .may_book = hold == Hold::none};
  const bool has_arbiter = grants_.shared().any();
  grants_.open();
  tell_bookings_of_grants();
  commands_.dismiss_idle(access.paused, now);
  commands_.place(access, queue_paused_ ? Hold::all_commands : hold, waiters, now);
  commands_.bar_kernels(access);
  has_arbiter ? bar_workers_without_grant(access) : commands_.make_room_for_kernels(access);
  kernels_.hand_out(access, now);
  if (has_arbiter) {
    access.paused &= ~kernels_.needed_despite(access.paused) | grants_.paused();
    update_worker_grants(access, now);
  }
  grants_.close();
  nodes_.place(now);
  decisions.clear();
  decisions.swap(decisions_);
}

std::optional<Time> Placement::next_deadline() const {
  Time next = std::min(kernels_.next_deadline().value_or(Time::max()),
                       commands_.next_deadline().value_or(Time::max()));
  for (const auto& [id, grant] : grants_.all()) {
    if (grant.is_for_worker && !grant.is_needed && kernels_.worker(grant.devices[0]).is_up())
      next = std::min(next, grant.needed_at + commands_.limits().keep_warm);
  }
  return next != Time::max() ? std::optional(next) : std::nullopt;
}

std::vector<WorkId> Placement::first_in_line(std::size_t most) const {
  std::map<Rank, WorkId> jobs;
  commands_.list_first(most, jobs);
  kernels_.list_first(most, jobs);
  nodes_.list_first(most, jobs);
  std::vector<WorkId> first;
  for (auto job = jobs.begin(); job != jobs.end() && first.size() < most; ++job)
    first.push_back(job->second);
  return first;
}

bool Placement::is_in_prospect(DeviceIndex device, std::optional<std::uint64_t> memory) const {
  return (queue_paused_ || !paused_devices_[device]) && bookings_[device].fits_in_time(memory) &&
         kernels_.worker(device).set_aside_reason().empty();
}

std::string Placement::why_waiting(const Needs& needs, bool has_begun,
                                   const std::string& why_usage_is_unknown) const {
  const auto* command = std::get_if<CommandRequest>(&needs);
  if (has_begun)
    return std::holds_alternative<KernelRequest>(needs) ? why_no_device(needs, true) : "";
  if (queue_paused_) return "the queue is paused";
  if (std::holds_alternative<NodeRequest>(needs)) return "waits for a node";
  if (std::string why = command != nullptr ? commands_.host().obstacle(command->host) : "";
      !why.empty())
    return why;
  const bool needs_device = command == nullptr || command->gpus > 0;
  if (!needs_device && commands_.are_cores_taken(command->depth)) return "waits for a free core";
  std::string why = needs_device ? why_no_device(needs, false) : "";
  if (!why.empty()) return why;
  return needs_device && !why_usage_is_unknown.empty() ? why_usage_is_unknown
                                                       : "waits for its turn";
}

std::optional<Obstacle> Placement::obstacle(const Needs& needs, bool has_begun,
                                            DeviceIndex device) const {
  const std::string& id = devices_[device].id;
  const WorkerTrack& worker = kernels_.worker(device);
  const DeviceBooking& booking = commands_.booking(device);
  if (!worker.set_aside_reason().empty())
    return {{Obstacle::Cause::set_aside,
             fmt::format("{} is set aside ({})", id, worker.set_aside_reason())}};
  if (paused_devices_[device] && !has_begun) return {{Obstacle::Cause::paused, id + " is paused"}};
  if (const auto* command = std::get_if<CommandRequest>(&needs)) {
    const std::optional<std::uint64_t> claim = commands_.claims().claim_of(*command);
    if (!booking.fits_now(claim)) return booking.obstacle(claim);
  } else if (worker.is_in_team() || (!booking.has_room_for_worker() && !worker.has_context())) {
    return booking.jobs() > 0 ? Obstacle{Obstacle::Cause::taken, id + " is taken"}
                              : booking.obstacle({});
  }
  return std::nullopt;
}

std::string Placement::why_no_device(const Needs& needs, bool has_begun) const {
  const auto* command = std::get_if<CommandRequest>(&needs);
  std::vector<DeviceIndex> wanted =
      command != nullptr ? command->devices : std::vector<DeviceIndex>();
  for (DeviceIndex device = 0; command == nullptr && device < devices_.size(); ++device) {
    if (std::get<KernelRequest>(needs).devices[device]) wanted.push_back(device);
  }
  const auto shared = static_cast<std::size_t>(
      std::ranges::count_if(wanted, [&](DeviceIndex device) { return grants_.shared()[device]; }));
  if (command != nullptr && shared > 0 && std::max(shared, wanted.size() - shared) < command->gpus)
    return fmt::format(
        "needs {}, and the arbiter shares only {} of them; a job cannot mix the two kinds",
        counted(command->gpus, "device"), shared);
  const bool has_worker =
      command == nullptr && has_begun && std::ranges::any_of(grants_.all(), [](const auto& entry) {
        return entry.second.is_for_worker;
      });
  if (std::string why = grants_.why_waiting(command); !why.empty() && !has_worker) return why;
  std::vector<Obstacle> obstacles;
  for (const DeviceIndex device : wanted) {
    if (auto found = obstacle(needs, has_begun, device)) obstacles.push_back(std::move(*found));
  }
  const std::uint32_t count = command != nullptr ? command->gpus : 1;
  if (obstacles.empty() || wanted.size() - obstacles.size() >= count)
    return has_worker ? "" : grants_.standing().reason;

  std::string need = count == 1 ? "a device" : counted(count, "device");
  if (const auto claim = command != nullptr ? commands_.claims().claim_of(*command) : std::nullopt)
    need = format_size(*claim) + (count == 1 ? "" : " on each of " + need);
  const Obstacle& chief = *std::ranges::max_element(obstacles, {}, [](const Obstacle& candidate) {
    return std::pair(candidate.cause, candidate.free_bytes);
  });
  if (chief.cause != Obstacle::Cause::taken || obstacles.size() == 1)
    return fmt::format("needs {}; {}", need, chief.text);
  if (obstacles.size() == wanted.size()) return fmt::format("needs {}; all are taken", need);
  return fmt::format("needs {}; {} of {} are taken", need, obstacles.size(), wanted.size());
}

}  // namespace gpuherd
