#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/dispatcher/placement/device_booking.hpp"
#include "gpuherd/dispatcher/placement/device_choice.hpp"
#include "gpuherd/dispatcher/placement/kernel_queue.hpp"
#include "gpuherd/dispatcher/placement/rate_book.hpp"
#include "gpuherd/dispatcher/placement/tile_sizing.hpp"
#include "gpuherd/dispatcher/placement/worker_track.hpp"
#include "gpuherd/model/protocols/worker_protocol.hpp"

namespace gpuherd {

// Which devices kernel jobs may use just now.
struct KernelAccess {
  DeviceSet barred;
  DeviceSet paused;  // still open to a job that has begun and has no other
  std::vector<std::pair<DeviceIndex, Rank>> claims;  // closed to jobs behind that rank
  bool may_book = true;  // false while nobody knows how much memory is free
};

// Runs one attempt of each kernel job it is given, in tiles over the workers, and decides whose
// fault it is when a worker dies.
class TileScheduler {
 public:
  TileScheduler(const std::vector<DeviceSpec>& devices, std::size_t most_open,
                std::vector<DeviceBooking>& bookings, Decisions& decisions);

  void set_distances(Distances distances) { distances_ = std::move(distances); }
  void add(WorkId id, Rank rank, const KernelRequest& request);
  void on_opened(WorkId id, const KernelRequest& request);

  // For an attempt that has ended while its files were being opened. Does nothing for any other.
  void forget(WorkId id);
  void stop(WorkId id, JobState outcome, std::string reason, Time now);

  void on_tile_ended(DeviceIndex device, const TileEnded& report, Time now);
  void on_worker_exited(DeviceIndex device, WorkerExit exit, Time now);
  void kill_worker(DeviceIndex device, WorkerExit why) {
    workers_[device].kill(std::move(why), decisions_);
  }

  void give_up_lease(DeviceIndex device, bool is_urgent, Time now) {
    workers_[device].recall_lease(is_urgent, now, decisions_);
  }

  // Acts on the deadlines that have passed.
  void act_on_deadlines(Time now);
  void hand_out(const KernelAccess& access, Time now);
  [[nodiscard]] std::optional<Time> next_deadline() const;

  [[nodiscard]] const WorkerTrack& worker(DeviceIndex device) const { return workers_[device]; }
  void list_first(std::size_t most, std::map<Rank, WorkId>& jobs) const {
    queue_.list_first(most, jobs);
  }
  [[nodiscard]] bool has_tiles_out() const;
  [[nodiscard]] bool has_leases() const;
  [[nodiscard]] bool has_waiting_teams() const { return !waiting_teams_.empty(); }
  // For each device, the first in rank of the jobs that could use it.
  [[nodiscard]] std::vector<std::optional<Rank>> demand(bool with_teams = true) const;
  // Those of `paused` without which a job that has begun could not end.
  [[nodiscard]] DeviceSet needed_despite(const DeviceSet& paused) const;
  [[nodiscard]] const TeamRequest& team_of(WorkId job) const { return *jobs_.at(job).request.team; }
  // The first job of steps that waits for memory.
  [[nodiscard]] std::optional<KernelQueue::Entry> team_short_of_memory() const {
    return short_of_memory_;
  }
  // Empty while its team runs. Nothing for a job that is not known to have steps.
  [[nodiscard]] std::optional<std::string> why_team_waits(WorkId id) const;
  // Null once the job is being closed.
  [[nodiscard]] const std::vector<RowsOnDevice>* shares_of(WorkId id) const;

 private:
  struct Job {
    WorkId id;
    Rank rank;
    KernelRequest request;
    bool begun = false;
    bool opening = false;
    bool has_files = false;
    bool queued = false;
    bool is_closing = false;
    std::uint64_t next_row = 0;
    std::vector<Piece> lost;
    std::size_t tiles_out = 0;
    Piece loading;  // counts the workers that died on getting the kernel ready
    std::vector<RowsOnDevice> shares;
    std::optional<Time> deadline;
    JobState outcome = JobState::succeeded;  // anything else stops it
    std::string reason;
    std::set<std::string> warnings;

    [[nodiscard]] KernelQueue::Entry entry() const {
      return {id, rank, request.bytes, request.devices, begun};
    }
  };

  Job* find(WorkId id);
  void dequeue(Job& job);
  // Puts the job into the queue or closes it, as its state asks. It may be gone afterwards.
  void settle(Job& job);
  void finish_opening(Job& job);

  void start_clock(DeviceIndex device, Time now);
  void on_piece_done(DeviceIndex device, const SentTile& sent, Time now);
  void hint_at_split(Job& job, Time began, Time now);
  void recover(const SentTile& sent, DeviceIndex device, const WorkerExit& exit, bool was_alone,
               Time now);

  [[nodiscard]] DeviceSet usable_for(const KernelQueue::Entry& head,
                                     const KernelAccess& access) const;
  bool serve(Job& job, const DeviceSet& usable, const DeviceSet& open, Time now);
  bool open_files(Job& job, Time now);
  bool warm_up(const Job& job, const DeviceSet& usable, const DeviceSet& open, Time now);
  void list_candidates(const Job& job, const DeviceSet& usable, const DeviceSet& open, Time now);
  std::uint64_t keep_aligned_candidates(const Job& job, std::uint64_t first_row);
  void send(Job& job, const Piece& piece, const Cut& cut, Time now);
  [[nodiscard]] bool may_fit_in_time(const Job& job) const;
  [[nodiscard]] std::vector<DeviceIndex> choose_team(const TeamRequest& request,
                                                     const DeviceSet& usable) const;
  [[nodiscard]] std::vector<DeviceIndex> choose_team_for(const Job& job, DeviceSet usable) const;
  // Adds the devices that teams wait for to the claims.
  void form_teams(KernelAccess& access, Time now);
  void start_team(Job& job, const std::vector<DeviceIndex>& members, Time now);
  void on_member_lost(Job& job, const Piece& piece, Time now);

  [[nodiscard]] bool is_short(const Job& job, DeviceIndex device) const;
  [[nodiscard]] bool fits_beside_lease(const Job& job, DeviceIndex device,
                                       std::int32_t priority) const;
  void offer_lease(const Job& job, DeviceIndex device, Time now);
  void recall_closed_leases(const KernelAccess& access, Time now);
  // Returns the devices that must now be waited for.
  DeviceSet recall_leases_for(const Job& job, const DeviceSet& usable, Time now);

  void serve_queue(const KernelAccess& access, Time now);
  void overtake_stragglers(const KernelAccess& access, Time now);
  [[nodiscard]] std::optional<Time> when_to_overtake(DeviceIndex slow,
                                                     const KernelAccess& access) const;
  [[nodiscard]] std::uint64_t least_rows(const Job& job, DeviceIndex device) const;

  const std::vector<DeviceSpec>& devices_;
  std::vector<DeviceBooking>& bookings_;
  Decisions& decisions_;
  std::vector<WorkerTrack> workers_;
  RateBook rates_;
  Distances distances_;
  std::unordered_map<WorkId, Job> jobs_;
  KernelQueue queue_;
  std::map<Rank, WorkId> waiting_teams_;
  std::optional<KernelQueue::Entry> short_of_memory_;
  // The jobs whose files are being opened, as long as there is hope that that will soon be done.
  struct Opening : KernelQueue::Entry {
    Time overdue_at;
  };
  std::vector<Opening> opening_;
  std::size_t most_open_;
  std::size_t open_jobs_ = 0;
  std::set<std::pair<Time, WorkId>> deadlines_;
  std::optional<Time> next_overtaking_;
  TileId last_tile_;
  DeviceSet open_to_leases_;

  // Kept between calls only to spare allocations.
  std::vector<KernelQueue::Entry> heads_;
  std::vector<Candidate> candidates_;
};

}  // namespace gpuherd
