#pragma once

#include "gpuherd/agent/kernel/tiles/tile_handout.hpp"
#include "gpuherd/agent/kernel/tiles/tile_outcomes.hpp"
#include "gpuherd/agent/kernel/tiles/worker_allocations.hpp"

namespace gpuherd {

// Runs one attempt of each kernel job that it is given, in tiles over the workers of one node.
class TileScheduler final : public NestedScheduler {
 public:
  // At most `most_open` jobs have their files open at once.
  TileScheduler(Node& node, std::size_t most_open) : crew_{node}, jobs_(crew_, most_open) {
    add_new_devices();
  }

  // For those that the node has gained.
  void add_new_devices();
  // What the queue is to ask the scheduler for, for a stored job.
  ResourceRequest request_for(KernelRequest request);

  void submit(WorkId id, Rank rank, const NestedTask& task) override;
  void forget(WorkId id, Time now) override { jobs_.forget(id, now); }
  std::vector<RankedRequest> update_allocations(const DecisionContext& context) override;
  void decide(const DecisionContext& context) override;
  [[nodiscard]] std::optional<Time> next_deadline() const override;
  [[nodiscard]] std::string explain(WorkId id) const override;
  void list_first(std::size_t most, std::map<Rank, WorkId>& tasks) const override {
    jobs_.queue().list_first(most, tasks);
  }
  [[nodiscard]] bool fits_beside(const NestedTask& task,
                                 const std::set<AllocationId>& lasting) const override;
  [[nodiscard]] bool fits_beside(const KernelRequest& request,
                                 const std::set<AllocationId>& lasting) const;

  KernelJobs& jobs() { return jobs_; }
  [[nodiscard]] const KernelJobs& jobs() const { return jobs_; }
  TileOutcomes& outcomes() { return outcomes_; }
  void kill_worker(DeviceIndex device, WorkerExit why) {
    crew_.workers[device].kill(std::move(why), crew_.orders);
  }
  // It is urgent if its client has cancelled a job in it, or has gone.
  void give_up_lease(DeviceIndex device, bool is_urgent, Time now) {
    crew_.workers[device].recall_lease(is_urgent, now, crew_.orders);
  }
  // Replaces what `orders` holds.
  void take_orders(TileOrders& orders);

  [[nodiscard]] const WorkerTrack& worker(DeviceIndex device) const {
    return crew_.workers[device];
  }
  [[nodiscard]] bool is_wanted(DeviceIndex device) const { return allocations_.is_wanted(device); }
  [[nodiscard]] bool are_workers_idle() const {
    return std::ranges::all_of(crew_.workers, &WorkerTrack::is_idle);
  }

 private:
  Crew crew_;
  KernelJobs jobs_;
  LeasePolicy leases_{crew_, jobs_};
  TileHandout handout_{crew_, jobs_, leases_};
  TeamHandout teams_{crew_, jobs_};
  TileOutcomes outcomes_{crew_, jobs_, leases_};
  WorkerAllocations allocations_{crew_, jobs_, teams_};
  bool is_paused_ = false;
};

}  // namespace gpuherd
