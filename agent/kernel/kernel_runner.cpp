#include "gpuherd/agent/kernel/kernel_runner.hpp"

#include <unistd.h>

#include "gpuherd/common/overloaded.hpp"

namespace gpuherd {
namespace {

// Kernel jobs' files must leave most descriptors to everything else.
std::size_t most_open_jobs() {
  return std::clamp<std::size_t>(sysconf(_SC_OPEN_MAX) / 32, 1, 64);
}

}  // namespace

KernelRunner::KernelRunner(const Setup& setup, EventLoop& loop, EventSink& events,
                           Scheduler& scheduler)
    : setup_(setup),
      tiles_(scheduler.node(kLocalNode), most_open_jobs()),
      workers_(setup, loop, tiles_),
      files_(setup, loop, events, tiles_, workers_),
      buffers_(setup, loop, events, tiles_, workers_) {
  scheduler.nest(tiles_);
}

bool KernelRunner::carry_out_orders() {
  tiles_.take_orders(orders_);
  for (TileOrder& order : orders_) {
    std::visit(Overloaded{[this](CloseKernelJob& held) { close(held); },
                          [this](LeaseForm& held) { buffers_.carry_out(held); },
                          [this](RecallLease& held) { buffers_.carry_out(held); },
                          [this](auto& held) { workers_.carry_out(held); }},
               order);
  }
  return !orders_.empty();
}

void KernelRunner::close(CloseKernelJob& order) {
  std::vector<Share> shares = named(order.shares);
  if (buffers_.has(order.job)) return buffers_.close(std::move(order), std::move(shares));
  files_.close(std::move(order), std::move(shares));
}

void KernelRunner::add_new_devices() {
  tiles_.add_new_devices();
  workers_.add_new_devices();
}

std::vector<Share> KernelRunner::named(const std::vector<RowsOnDevice>& shares) const {
  std::vector<Share> by_name;
  by_name.reserve(shares.size());
  for (const RowsOnDevice& share : shares)
    by_name.push_back({setup_.devices[share.device].id, share.rows});
  return by_name;
}

std::optional<std::vector<Share>> KernelRunner::shares_of(WorkId job) const {
  const KernelJob* found = tiles_.jobs().find(job);
  return found != nullptr ? std::optional(named(found->shares)) : std::nullopt;
}

}  // namespace gpuherd
