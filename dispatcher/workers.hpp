#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "gpuherd/dispatcher/core.hpp"
#include "gpuherd/dispatcher/eligibility.hpp"
#include "gpuherd/dispatcher/io/helper.hpp"

namespace gpuherd {

// A file or buffer that workers get when they first need it, and lose when it is destroyed.
struct SharedFile {
  ShareId id;
  Fd fd;
  std::string path;
};

// All that it takes to send a job's tiles.
struct KernelRun {
  Launch launch;
  KernelNeeds needs;
  std::shared_ptr<const KernelSource> source;  // null for the built-in kernel
  std::vector<std::shared_ptr<const SharedFile>> files;
};

// The worker processes: carries out the scheduler's decisions about them, and tells it what they
// do.
class Workers {
 public:
  explicit Workers(const Core& core);

  void start(DeviceIndex device);
  void kill(DeviceIndex device);
  // Returns when none is left.
  void kill_all();

  std::shared_ptr<const SharedFile> share(Fd fd, std::string path);
  void send(const SendTile& tile, const KernelRun& run);
  void drop(const DropTiles& tiles);
  void finish(JobId job, const KernelRun& run);

  [[nodiscard]] std::optional<std::int32_t> pid_of(DeviceIndex device) const;
  // The latest tiles, for `gpuherd trace`.
  [[nodiscard]] TileHistory history() const;

 private:
  struct Worker {
    Fd pulse;
    std::optional<Helper> helper;
    std::unordered_set<ShareId> shares;
    std::deque<std::string> kernels;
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
  static void introduce(Worker& worker, const KernelRun& run);
  void on_tile_ended(DeviceIndex device, const TileEnded& report);
  void on_exited(DeviceIndex device, int status);
  void check_pulses();

  Core core_;
  std::vector<std::unique_ptr<Worker>> workers_;
  ShareId last_share_;
  Timer pulse_timer_;
  std::deque<PastTile> history_;
};

}  // namespace gpuherd
