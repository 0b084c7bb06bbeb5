#pragma once

#include <set>
#include <unordered_map>

#include "gpuherd/agent/kernel/tiles/crew.hpp"
#include "gpuherd/scheduler/decisions.hpp"

namespace gpuherd {

// One attempt of a kernel job.
struct KernelJob {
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
    return {id, rank, request.bytes, request.devices, begun, request.caller};
  }
};

// The kernel jobs, from when they wait to when they are closed.
class KernelJobs {
 public:
  KernelJobs(Crew& crew, std::size_t most_open) : crew_(crew), most_open_(most_open) {}

  void add(WorkId id, Rank rank, const KernelRequest& request);
  // False if it has to wait for others to be opened or closed. Else it gets an Allocate.
  bool open_files(KernelJob& job, const DecisionContext& context);
  void on_opened(WorkId id, const KernelRequest& request);
  void stop(WorkId id, JobState outcome, std::string reason, Time now);
  // The same, without an order to close it.
  void forget(WorkId id, Time now);

  // Puts the job into the queue or closes it, as its state asks. It may be gone afterwards.
  void settle(KernelJob& job);
  void dequeue(KernelJob& job);
  // A job's time limit runs from when a device first gets to it, not while it waits behind another.
  void start_clock(DeviceIndex device, Time now);
  void act_on_deadlines(Time now);
  [[nodiscard]] Time next_deadline() const;

  // Null once the job is being closed.
  KernelJob* find(WorkId id);
  [[nodiscard]] const KernelJob* find(WorkId id) const;
  KernelJob& at(WorkId id) { return jobs_.at(id); }
  [[nodiscard]] const KernelJob& at(WorkId id) const { return jobs_.at(id); }
  KernelQueue& queue() { return queue_; }
  [[nodiscard]] const KernelQueue& queue() const { return queue_; }
  [[nodiscard]] const std::map<Rank, WorkId>& waiting_teams() const { return waiting_teams_; }
  // Calls `visit` with the first job of each line, and with those whose files are being opened.
  void for_each_next(const auto& visit) const {
    queue_.for_each_line(visit);
    for (const Opening& entry : opening_) visit(entry);
  }
  // True if all of the job would take that device no more than a moment.
  [[nodiscard]] bool is_short(const KernelJob& job, DeviceIndex device) const;

 private:
  struct Opening : KernelQueue::Entry {
    Time overdue_at;
  };

  void finish_opening(KernelJob& job);

  Crew& crew_;
  std::unordered_map<WorkId, KernelJob> jobs_;
  KernelQueue queue_;
  std::map<Rank, WorkId> waiting_teams_;
  std::vector<Opening> opening_;  // as long as there is hope that they will soon be open
  std::size_t most_open_;
  std::size_t open_jobs_ = 0;
  std::set<std::pair<Time, WorkId>> deadlines_;
};

}  // namespace gpuherd
