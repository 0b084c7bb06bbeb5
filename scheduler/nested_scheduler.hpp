#pragma once

#include <map>

#include "gpuherd/scheduler/decisions.hpp"
#include "gpuherd/scheduler/waiting_requests.hpp"

namespace gpuherd {

// Places tasks that are too short or too many for an allocation each. It asks for devices with
// elastic requests, as any other owner would, and shares its allocations out among its tasks.
class NestedScheduler {
 public:
  struct RankedRequest {
    Rank rank;
    ResourceRequest request;
  };

  NestedScheduler() = default;
  NestedScheduler(const NestedScheduler&) = delete;
  NestedScheduler& operator=(const NestedScheduler&) = delete;
  virtual ~NestedScheduler() = default;

  virtual void submit(WorkId id, Rank rank, const NestedTask& task) = 0;
  // For a task that has not started, or whose attempt has ended.
  virtual void forget(WorkId id, Time now) = 0;

  // Before each decision. The requests count for that one alone.
  virtual std::vector<RankedRequest> update_allocations(const DecisionContext& context) = 0;
  // After it. A task that is to start gets an Allocate with an empty slot.
  virtual void decide(const DecisionContext& context) = 0;
  [[nodiscard]] virtual std::optional<Time> next_deadline() const = 0;

  // Empty for a task that is under way.
  [[nodiscard]] virtual std::string explain(WorkId id) const = 0;
  // Adds at least the first `most` of the tasks that have not started.
  virtual void list_first(std::size_t most, std::map<Rank, WorkId>& tasks) const = 0;
  // True if the task could run while those allocations last.
  [[nodiscard]] virtual bool fits_beside(const NestedTask& task,
                                         const std::set<AllocationId>& lasting) const = 0;
};

}  // namespace gpuherd
