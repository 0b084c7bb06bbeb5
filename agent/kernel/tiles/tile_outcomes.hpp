#pragma once

#include "gpuherd/agent/kernel/tiles/lease_policy.hpp"

namespace gpuherd {

// What the end of a tile or of a worker means for its job, and whose fault a worker's death is.
class TileOutcomes {
 public:
  TileOutcomes(Crew& crew, KernelJobs& jobs, LeasePolicy& leases)
      : crew_(crew), jobs_(jobs), leases_(leases) {}

  void on_tile_ended(DeviceIndex device, const TileEnded& report, Time now);
  void on_worker_exited(DeviceIndex device, WorkerExit exit, Time now);

 private:
  void on_piece_done(DeviceIndex device, const SentTile& sent, Time now);
  void on_piece_lost(KernelJob& job, const SentTile& sent, const Piece& piece, Time now);
  void hint_at_split(KernelJob& job, Time began, Time now);
  void recover(const SentTile& sent, DeviceIndex device, const WorkerExit& exit, bool was_alone,
               Time now);

  Crew& crew_;
  KernelJobs& jobs_;
  LeasePolicy& leases_;
};

}  // namespace gpuherd
