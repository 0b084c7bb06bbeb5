// Drives the real tile scheduler with simulated workers, on a clock of its own.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "gpuherd/agent/kernel/tiles/tile_scheduler.hpp"
#include "gpuherd/scheduler/scheduler.hpp"
#include "simulator/nodes.hpp"

namespace gpuherd::simulation {

inline constexpr double kNever = std::numeric_limits<double>::infinity();

struct Card {
  double peak_gflops = 1;
  double rate = 1;           // rows per second, which the scheduler is not told
  double slows_at = kNever;  // to a third
  double dies_at = kNever;   // for good
  double start_seconds = 0;
  int stalling_tiles = 0;  // its first ones, which take `stall_seconds` longer
  double stall_seconds = 0;
  std::uint64_t memory_bytes = 4 * kGiB;

  // Rows that it can do by then.
  [[nodiscard]] double capacity(double seconds) const;
  // When it finishes these rows; kNever if it dies first.
  [[nodiscard]] double finish(double start, double rows) const;
};

struct Scenario {
  std::string name;
  std::vector<Card> cards;
  std::uint64_t rows = 0;

  // All the work over all the rate.
  [[nodiscard]] double ideal_seconds() const;
  // Equal pieces dealt out in turn, a dead card's to the next; one per card is the even split.
  [[nodiscard]] double dealt_seconds(std::size_t pieces) const;
  [[nodiscard]] double gpuherd_seconds() const;
};

Card card(double peak_gflops, double rate);
std::vector<Scenario> scenarios();

class Simulator {
 public:
  struct Outcome {
    double finished_at = kNever;
    CloseKernelJob closing;
    std::vector<std::pair<std::uint64_t, std::uint64_t>> tiles;  // those that were done
  };

  explicit Simulator(std::vector<Card> cards, std::uint32_t seed = 1);

  WorkId submit(std::uint64_t rows, std::int32_t priority = 0, std::optional<Seconds> timeout = {});
  // Or until no job is left.
  void run_until(double seconds);
  void kill_worker(DeviceIndex device, WorkerExit::Cause cause = WorkerExit::Cause::killed);
  // A worker crashes on any tile that holds this row of this job.
  void poison(WorkId job, std::uint64_t row) { poison_[job] = row; }

  // Later jobs are of a user's kernel, whose rows in this range cost `factor` times the others.
  void make_costly(std::uint64_t first, std::uint64_t end, double factor) {
    costly_ = {first, end, factor};
  }

  [[nodiscard]] double now() const { return now_; }
  [[nodiscard]] const Outcome& outcome(WorkId job) const { return outcomes_.at(job); }
  [[nodiscard]] const WorkerTrack& worker(DeviceIndex device) const {
    return tiles_.worker(device);
  }
  [[nodiscard]] std::size_t unfinished_jobs() const { return unfinished_jobs_; }
  void cancel(WorkId job) { tiles_.jobs().stop(job, JobState::cancelled, "", Time(now_)); }
  void pause() { scheduler_.set_paused(true); }

 private:
  struct Work {
    SendTile tile;
    double starts_at;
    double ends_at;
  };

  struct Stretch {
    std::uint64_t first;
    std::uint64_t end;
    double factor;
  };

  // In ordinary rows.
  [[nodiscard]] double cost_of(const SendTile& tile) const;
  void send(const SendTile& tile);
  void carry_out(TileOrder& order);
  void finish_front(DeviceIndex device);

  std::vector<Card> cards_;
  Scheduler scheduler_;
  TileScheduler tiles_;
  std::vector<Decision> decisions_;
  TileOrders orders_;
  std::size_t unfinished_jobs_ = 0;
  std::vector<std::deque<Work>> queues_;
  std::map<WorkId, Outcome> outcomes_;
  std::map<WorkId, std::uint64_t> poison_;
  std::optional<Stretch> costly_;
  std::mt19937 random_;
  WorkId last_job_;
  double now_ = 0;
};

}  // namespace gpuherd::simulation
