#pragma once

#include "gpuherd/agent/kernel/tiles/lease_policy.hpp"
#include "gpuherd/agent/kernel/tiles/tile_sizing.hpp"

namespace gpuherd {

// Which job's rows go to which device next.
class TileHandout {
 public:
  TileHandout(Crew& crew, KernelJobs& jobs, LeasePolicy& leases)
      : crew_(crew), jobs_(jobs), leases_(leases) {}

  void serve_queue(const KernelAccess& access, const DecisionContext& context);
  [[nodiscard]] Time next_deadline() const { return next_overtaking_.value_or(Time::max()); }

 private:
  bool serve(KernelJob& job, const DeviceSet& usable, const DeviceSet& open, Time now);
  bool warm_up(const KernelJob& job, const DeviceSet& usable, const DeviceSet& open, Time now);
  void list_candidates(const KernelJob& job, const DeviceSet& usable, const DeviceSet& open,
                       Time now);
  std::uint64_t keep_aligned_candidates(const KernelJob& job, std::uint64_t first_row);
  void send(KernelJob& job, const Piece& piece, const Cut& cut, Time now);
  void overtake_stragglers(const KernelAccess& access, Time now);
  [[nodiscard]] std::optional<Time> when_to_overtake(DeviceIndex slow,
                                                     const KernelAccess& access) const;
  [[nodiscard]] std::uint64_t least_rows(const KernelJob& job, DeviceIndex device) const;

  Crew& crew_;
  KernelJobs& jobs_;
  LeasePolicy& leases_;
  std::optional<Time> next_overtaking_;
  // These are kept between calls only to spare allocations.
  std::vector<KernelQueue::Entry> heads_;
  std::vector<TileCandidate> candidates_;
};

}  // namespace gpuherd
