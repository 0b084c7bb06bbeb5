#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/agent/kernel/tiles/kernel_requests.hpp"
#include "gpuherd/agent/kernel/tiles/tile_scheduler.hpp"
#include "gpuherd/common/io/helper.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"

namespace gpuherd {

// A file or buffer that workers get when they first need it, and lose when it is destroyed.
struct SharedFile {
  ShareId id;
  Fd fd;
  std::string path;
};

// All that it takes to send a job's tiles.
struct KernelRun {
  JobId job;  // 0 for one that is not stored
  Launch launch;
  KernelNeeds needs;
  KernelSources sources;
  std::vector<std::shared_ptr<const SharedFile>> files;

  // What its tiles have given. One that is run again has the same first row, and counts once.
  Totals totals;
  std::set<std::uint64_t> counted_tiles;
  std::optional<StepsSummary> summary;

  // The team that it was last given to, and the memory through which that talks.
  std::shared_ptr<const std::vector<TeamMember>> team;
  std::shared_ptr<const SharedFile> team_table;
};

// The worker processes: carries out the tile scheduler's orders, and reports what they do.
class Workers {
 public:
  Workers(const Setup& setup, EventLoop& loop, TileScheduler& tiles);

  void add_new_devices() { workers_.resize(setup_.devices.size()); }

  void carry_out(const StartWorker& order);
  void carry_out(const KillWorker& order);
  void carry_out(const SendTile& tile);
  void carry_out(const DropTiles& tiles);
  // Returns when none is left.
  void kill_all();

  std::shared_ptr<const SharedFile> share(Fd fd, std::string path);
  // `run` must last from before the job's first tile until it is removed.
  void add_job(WorkId job, KernelRun& run) { runs_[job] = &run; }
  void remove_job(WorkId job);

  // These three need a live worker. `on_end` is called once that has left the ring or has died,
  // and before the tile scheduler hears of it.
  void begin_lease(DeviceIndex device, const BeginLease& order, std::span<const int> descriptors,
                   std::function<void()> on_end);
  void add_form(DeviceIndex device, FormId form, const KernelRun& run);
  void end_lease(DeviceIndex device);

  [[nodiscard]] std::optional<std::int32_t> pid_of(DeviceIndex device) const;
  // The latest tiles, for `gpuherd trace`.
  [[nodiscard]] TileHistory history() const;

 private:
  struct Worker {
    Fd pulse;
    std::optional<Helper> helper;
    std::unordered_set<ShareId> shares;
    std::deque<std::string> kernels;
    std::map<TileId, SendTile> tiles;  // under way
    LeaseId lease;
    std::function<void()> on_lease_end;  // empty without one
    std::optional<Timer> time_to_die;
    int unanswered_pings = 0;
    bool has_answered = false;
  };

  struct PastTile {
    JobId job;
    DeviceIndex device;
    std::uint64_t first;
    std::uint64_t count;
    std::int64_t started_at;
    std::int64_t finished_at;
  };

  std::unique_ptr<Worker> spawn(DeviceIndex device);
  RunTile order_for(const SendTile& tile, KernelRun& run);
  static void introduce(Worker& worker, const KernelRun& run);
  static void introduce(Worker& worker, const SharedFile& file);
  void on_tile_ended(DeviceIndex device, TileEnded report);
  void on_exited(DeviceIndex device, const Worker* worker, int status);
  static void leave_lease(Worker& worker);
  void check_pulses_soon();
  void check_pulses();

  const Setup& setup_;
  EventLoop& loop_;
  TileScheduler& tiles_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<std::unique_ptr<Worker>> undying_;  // killed, but stuck in the system
  std::unordered_map<WorkId, KernelRun*> runs_;
  ShareId last_share_;
  Timer pulse_timer_;
  std::deque<PastTile> history_;
};

}  // namespace gpuherd
