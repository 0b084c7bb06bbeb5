#include "gpuherd/agent/devices/usage.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

// The driver's own bookkeeping, which belongs to no process.
constexpr std::uint64_t kNoiseBytes = 128 * kMiB;
// What a context of ours may hold where its process cannot be seen.
constexpr std::uint64_t kUnseenWorkerBytes = kGiB;
// An idle MPS server holds less than this, and any program with a context more.
constexpr std::uint64_t kSmallestContext = 64 * kMiB;
// Memory of a display, or without a process, shows no work unless the card is this busy too.
constexpr std::uint32_t kBusyPercent = 50;

std::uint64_t beyond(std::uint64_t amount, std::uint64_t limit) {
  return amount - std::min(amount, limit);
}

bool contains(const auto& items, const auto& item) {
  return std::ranges::find(items, item) != items.end();
}

bool is_mps_server(const GpuProcess& process) {
  if (process.lineage.empty())
    return process.computes && process.bytes > 0 && process.bytes < kSmallestContext;
  return process.program.starts_with("nvidia-cuda-mps");
}

class Accountant {
 public:
  Accountant(const DeviceSample& sample, const Settings& settings)
      : sample_(sample), settings_(settings) {
    // MPS is the way to share a card in exclusive mode: its server is the one process.
    usage().exclusive =
        std::ranges::any_of(sample.processes, is_mps_server) ? false : sample.exclusive;
  }

  void add_processes(std::span<const RunningCommand> commands,
                     std::optional<std::int32_t> worker_pid) {
    for (const GpuProcess& process : sample_.processes) {
      listed_ += process.bytes;
      const auto owner = std::ranges::find_if(commands, [&](const RunningCommand& command) {
        return contains(process.lineage, command.keeper_pid);
      });
      if (owner != commands.end()) {
        account_.bytes_by_keeper[owner->keeper_pid] += process.bytes;
        if (process.load_percent)
          account_.load_by_keeper[owner->keeper_pid] += *process.load_percent;
        if (process.computes && !process.is_mps_client)
          account_.keepers_outside_mps.insert(owner->keeper_pid);
      } else if (process.pid == worker_pid) {
        usage().guest_bytes += process.bytes;
      } else if (process.lineage.empty() && does_work(process)) {
        nameless_ += std::max<std::uint64_t>(process.bytes, 1);
      } else {
        add_stranger(process);
      }
    }
    account_.our_bytes = usage().guest_bytes;
    if (worker_pid && usage().guest_bytes == 0) unseen_ = kUnseenWorkerBytes;
  }

  // `claim` is 0 for a job that was not given the device.
  void add_job(const RunningCommand& command, std::uint64_t claim) {
    const auto seen = account_.bytes_by_keeper.find(command.keeper_pid);
    if (seen == account_.bytes_by_keeper.end()) {
      unseen_ += claim;
      return;
    }
    account_.our_bytes += seen->second;
    usage().excess_bytes += beyond(seen->second, claim);
    if (claim == 0 && !std::exchange(usage().in_use, true))
      usage().occupant = fmt::format("job {}, which was not given it", command.attempt.job.value);
  }

  // Memory whose owner cannot be seen is taken for ours, as far as ours is unaccounted for.
  Account close(std::uint64_t memory_bytes) && {
    std::uint64_t unlisted =
        sample_.knows_free_bytes ? beyond(beyond(memory_bytes, sample_.free_bytes), listed_) : 0;
    if (unlisted < kNoiseBytes) unlisted = 0;
    const std::uint64_t strangers = beyond(nameless_ + unlisted, unseen_);
    const bool busy = account_.our_bytes + unseen_ == 0 && sample_.load_percent >= kBusyPercent &&
                      unlisted + idle_bytes_ > settings_.desktop_memory && !is_ignored("");
    account_.our_bytes += nameless_ + unlisted - strangers;
    usage().foreign_bytes += strangers;
    if (!usage().in_use && (nameless_ > unseen_ || (busy && unlisted > idle_bytes_)))
      usage().occupant.clear();
    usage().in_use |= nameless_ > unseen_ || busy;
    return std::move(account_);
  }

 private:
  DeviceUsage& usage() { return account_.usage; }

  [[nodiscard]] bool is_ignored(const std::string& program) const {
    return std::ranges::any_of(settings_.ignored_programs, [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), program.c_str(), 0) == 0;
    });
  }

  [[nodiscard]] bool does_work(const GpuProcess& process) const {
    // There, even a desktop's context keeps all others out.
    if (account_.usage.exclusive == true) return process.computes;
    if (!process.computes || is_ignored(process.program)) return false;
    const bool is_service = process.draws || is_mps_server(process) ||
                            process.program.starts_with("gnome-remote-desktop");
    return !is_service || process.bytes > settings_.desktop_memory;
  }

  void add_stranger(const GpuProcess& process) {
    usage().foreign_bytes += process.bytes;
    const std::pair blame(does_work(process), process.bytes);
    usage().in_use |= blame.first;
    if (!blame.first && !is_ignored(process.program)) idle_bytes_ += process.bytes;
    if (blame.first && !process.lineage.empty()) account_.strangers.push_back(process);
    if (process.lineage.empty() || blame <= most_blame_) return;
    most_blame_ = blame;
    usage().occupant =
        fmt::format("{}'s {}, pid {}", process.user,
                    process.program.empty() ? "program" : process.program, process.pid);
  }

  const DeviceSample& sample_;
  const Settings& settings_;
  Account account_;
  std::uint64_t listed_ = 0;
  std::uint64_t nameless_ = 0;
  std::uint64_t unseen_ = 0;
  std::uint64_t idle_bytes_ = 0;  // of strangers that seem to do no work
  std::pair<bool, std::uint64_t> most_blame_;
};

}  // namespace

void overlook_pool_owners(DeviceSample& sample, std::span<const std::int32_t> owners) {
  for (GpuProcess& process : sample.processes) {
    if (sample.exclusive != true && contains(owners, process.pid)) process.computes = false;
  }
}

Account account_for(DeviceIndex device, std::uint64_t memory_bytes, const DeviceSample& sample,
                    std::span<const RunningCommand> commands,
                    std::optional<std::int32_t> worker_pid, const Settings& settings) {
  Accountant accountant(sample, settings);
  accountant.add_processes(commands, worker_pid);
  for (const RunningCommand& command : commands) {
    accountant.add_job(
        command, contains(command.devices, device) ? command.memory.value_or(memory_bytes) : 0);
  }
  return std::move(accountant).close(memory_bytes);
}

}  // namespace gpuherd
