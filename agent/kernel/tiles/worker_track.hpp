#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <unordered_map>

#include "gpuherd/agent/kernel/tiles/kernel_task.hpp"

namespace gpuherd {

// Some rows of a job, and what has happened to the workers that tried them.
struct Piece {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  int deaths = 0;   // of workers that had nothing else,
  int crashes = 0;  // and those among them that were not killed from outside
  std::optional<DeviceIndex> died_on;
  bool suspect = false;  // runs alone, so that the next death has one possible cause
  bool is_closing = false;
};

struct SentTile {
  TileId tile;
  WorkId job;
  Piece piece;
  std::uint64_t kernel = 0;
  std::uint64_t profile = 0;
  bool built_in = false;
  Seconds estimate{};
  bool is_short = false;
  bool abandoned = false;  // its job has been closed without it
  bool dropped = false;
  std::shared_ptr<const std::vector<TeamMember>> team;
  std::uint32_t member = 0;

  [[nodiscard]] bool is_warm_up() const { return piece.count == 0; }
};

// While it lasts, a client sends small jobs to the worker without the scheduler.
struct Lease {
  LeaseId id;
  std::uint64_t lessee = 0;
  std::int32_t priority = 0;
  DeviceSet choice;  // the devices that were open to leases when it began
  std::optional<Time> recalled_at;
  std::optional<Time> kill_at;
};

// What the scheduler knows of one device's worker: its tiles, its kernels and its health.
class WorkerTrack {
 public:
  explicit WorkerTrack(DeviceIndex device) : device_(device) {}

  [[nodiscard]] bool is_up() const { return state_ == State::up; }
  [[nodiscard]] bool has_context() const { return has_context_; }
  [[nodiscard]] const std::deque<SentTile>& tiles() const { return tiles_; }
  [[nodiscard]] const std::optional<Lease>& lease() const { return lease_; }
  [[nodiscard]] bool is_idle() const { return tiles_.empty() && !lease_; }
  [[nodiscard]] bool is_warm(std::uint64_t kernel) const { return warm_.contains(kernel); }
  // The rows in one block of a kernel; 1 until it is warm.
  [[nodiscard]] std::uint64_t block_of(std::uint64_t kernel) const {
    const auto warm = warm_.find(kernel);
    return warm != warm_.end() ? warm->second : 1;
  }
  // Empty unless the device is set aside.
  [[nodiscard]] const std::string& set_aside_reason() const { return set_aside_; }

  // It then takes nothing else, whose crash would cost the team all that it has done.
  [[nodiscard]] bool is_in_team() const { return !tiles_.empty() && tiles_.back().team; }
  [[nodiscard]] bool has_room_for_part() const;
  [[nodiscard]] bool has_room_for_small_job() const;
  [[nodiscard]] bool is_warming_up() const { return !tiles_.empty() && tiles_.back().is_warm_up(); }
  [[nodiscard]] Seconds backlog(Time now) const;
  // When it began its first tile under way, or else when its last one ended.
  [[nodiscard]] Time front_since() const { return front_since_; }

  void send(const SentTile& sent, Time now, TileOrders& orders);
  // Nothing for a tile that is not under way, such as one of a worker that is being killed.
  std::optional<SentTile> finish(TileId tile, Time now);
  void note_success(const SentTile& sent, std::uint64_t block);
  // Returns how many tiles it has abandoned, which are those behind another job's.
  std::size_t drop(WorkId job, bool may_abandon, Time now, TileOrders& orders);

  [[nodiscard]] bool may_begin_lease(Time now) const;
  void begin_lease(const Lease& lease) { lease_ = lease; }
  // The worker is killed if it clings to a lease that was recalled urgently.
  void recall_lease(bool is_urgent, Time now, TileOrders& orders);
  void on_lease_ended(Time now);

  void kill(WorkerExit why, TileOrders& orders);
  // Returns the tiles that were lost. Corrects `exit` if it was this side that had it killed.
  std::deque<SentTile> on_exited(WorkerExit& exit, Time now);
  // Counts a failure against the device itself.
  void blame(const WorkerExit& failure, Time now, TileOrders& orders);

  // Starts a worker where one is due, and kills one that clings to dropped tiles.
  void act_on_deadlines(Time now, TileOrders& orders);
  [[nodiscard]] std::optional<Time> next_deadline() const;

 private:
  void limit_dropped_tile(Time now);
  enum class State : std::uint8_t { down, up, dying };

  [[nodiscard]] bool must_run_alone() const;
  [[nodiscard]] Time kill_deadline() const;

  DeviceIndex device_;
  State state_ = State::down;
  WorkerExit reason_to_die_;
  Time started_at_{};
  bool has_context_ = false;
  std::unordered_map<std::uint64_t, std::uint64_t> warm_;  // kernels, with their blocks

  std::deque<SentTile> tiles_;
  Seconds queued_work_{};
  Time front_since_{};
  Time look_again_at_{};
  std::size_t dropped_tiles_ = 0;
  std::optional<Time> drop_deadline_;

  std::optional<Lease> lease_;
  Time next_lease_at_{};

  bool on_probation_ = false;
  int failures_ = 0;
  std::string set_aside_;
  Time next_start_{};
};

}  // namespace gpuherd
