#include "gpuherd/dispatcher/scheduler/usage.hpp"

#include <algorithm>

namespace gpuherd {
namespace {

// The driver's own bookkeeping, which belongs to no process.
constexpr std::uint64_t kNoiseBytes = 128 * kMiB;
// More than this without a process to show for it is a program in another container.
constexpr std::uint64_t kHiddenProgramBytes = kGiB;

std::uint64_t beyond(std::uint64_t amount, std::uint64_t limit) {
  return amount - std::min(amount, limit);
}

bool contains(const auto& items, const auto& item) {
  return std::ranges::find(items, item) != items.end();
}

}  // namespace

Account account_for(DeviceIndex device, std::uint64_t memory_bytes, const DeviceSample& sample,
                    std::span<const Tenant> tenants, std::optional<std::int32_t> worker_pid) {
  Account account;
  DeviceUsage& usage = account.usage;
  std::uint64_t listed = 0;
  std::uint64_t nameless = 0;
  for (const GpuProcess& process : sample.processes) {
    listed += process.bytes;
    const auto owner = std::ranges::find_if(tenants, [&](const Tenant& tenant) {
      return contains(process.lineage, tenant.keeper_pid);
    });
    if (owner != tenants.end()) {
      account.bytes_by_job[owner->attempt.job] += process.bytes;
    } else if (process.pid == worker_pid) {
      usage.worker_bytes += process.bytes;
    } else if (process.lineage.empty() && process.computes) {
      nameless += std::max<std::uint64_t>(process.bytes, 1);
    } else {
      usage.foreign_bytes += process.bytes;
      usage.foreign_computes |= process.computes;
    }
  }

  // Memory whose owner cannot be seen is taken for ours, as far as ours is unaccounted for.
  std::uint64_t unseen = worker_pid && usage.worker_bytes == 0 ? kHiddenProgramBytes : 0;
  account.our_bytes = usage.worker_bytes;
  for (const Tenant& tenant : tenants) {
    const auto seen = account.bytes_by_job.find(tenant.attempt.job);
    const std::uint64_t claim =
        contains(tenant.devices, device) ? tenant.memory.value_or(memory_bytes) : 0;
    if (seen == account.bytes_by_job.end()) {
      unseen += claim;
    } else {
      account.our_bytes += seen->second;
      usage.excess_bytes += beyond(seen->second, claim);
    }
  }
  std::uint64_t unlisted = beyond(beyond(memory_bytes, sample.free_bytes), listed);
  if (unlisted < kNoiseBytes) unlisted = 0;
  const std::uint64_t strangers = beyond(nameless + unlisted, unseen);
  account.our_bytes += nameless + unlisted - strangers;
  usage.foreign_bytes += strangers;
  usage.foreign_computes |= nameless > unseen || strangers > kHiddenProgramBytes;
  return account;
}

}  // namespace gpuherd
