#include "gpuherd/agent/process/suspender.hpp"

#include <sched.h>

#include <algorithm>

#include <fmt/format.h>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

// Its old cores may have gone to another job meanwhile.
void pin_tree(pid_t keeper, const std::vector<std::uint32_t>& cpus) {
  cpu_set_t set{};
  for (const std::uint32_t cpu : cpus) CPU_SET(cpu, &set);
  for (const pid_t process : descendants_of(keeper)) {
    for (const std::string& thread : list_folder(fmt::format("/proc/{}/task", process))) {
      if (const auto id = parse_digits(thread))
        sched_setaffinity(static_cast<pid_t>(*id), sizeof set, &set);
    }
  }
}

}  // namespace

std::string Suspender::why_not_suspendable(const RunningCommand& command, bool has_terminal) const {
  if (command.devices.empty()) return "it has no GPU";
  if (command.devices.size() > 1) return "it has several GPUs";
  const Device& device = setup_.devices[command.devices[0]];
  if (device.view().vendor != Vendor::nvidia) return device.id + " is not an NVIDIA GPU";
  return has_terminal ? "it has a terminal" : "";
}

std::string Suspender::why_host_is_short(const RunningCommand& command) const {
  std::uint64_t free = free_host_memory_bytes();
  for (const auto& [job, bytes] : bytes_leaving_) free -= std::min(free, bytes);
  const std::uint64_t bytes = bytes_on_gpu_(command);
  if (bytes <= free - (free / 10)) return "";
  return fmt::format("it has {} on its GPU, and the host has only {} free", format_size(bytes),
                     format_size(free));
}

void Suspender::move(const RunningCommand& command, const Move& order, bool has_terminal) {
  const JobId job = command.attempt.job;
  const auto answer = [this, job, attempt = AttemptId{command.work, command.attempt.number},
                       number = order.number](std::string problem) {
    bytes_leaving_.erase(job);
    events_.report(Moved{attempt, number, std::move(problem)});
  };
  if (!order.is_to_leave) {
    if (!order.cpus.empty() && command.keeper_pid != 0) pin_tree(command.keeper_pid, order.cpus);
  } else if (!order.is_repeated || !command.devices.empty()) {
    // A repeated order for a card that this dispatcher lacks is not checked, since a refusal would
    // bring the job back.
    std::string why = why_not_suspendable(command, has_terminal);
    // What is in the host's memory already must not count against it.
    if (why.empty() && !order.is_repeated) why = why_host_is_short(command);
    if (!why.empty()) return answer(std::move(why));
    bytes_leaving_[job] = bytes_on_gpu_(command);
  }
  keepers_.move(command.attempt, order, answer);
}

}  // namespace gpuherd
