#include "gpuherd/common/jobs/dependencies.hpp"

#include <utility>

namespace gpuherd {

std::string why_skipped(JobId failed) {
  return "job " + std::to_string(failed.value) + " did not succeed";
}

bool Dependencies::add(JobId job, const JobRanges& after,
                       const std::function<bool(JobId)>& unfinished) {
  for (const JobRange& range : after) {
    auto gate = gates_.find(range);
    if (gate == gates_.end()) {
      const auto fresh = std::make_shared<Gate>(Gate{range});
      for (JobId member = range.first; member <= range.last; ++member) {
        if (!unfinished(member)) continue;
        ++fresh->unfinished;
        memberships_[member].push_back(fresh);
      }
      if (fresh->unfinished == 0) continue;
      gate = gates_.emplace(range, fresh).first;
    }
    gate->second->waiters.push_back(job);
    awaited_[job].insert(range);
  }
  return awaited_.contains(job);
}

std::vector<JobId> Dependencies::on_ended(JobId job, bool succeeded) {
  awaited_.erase(job);
  std::vector<JobId> freed;
  const auto membership = memberships_.extract(job);
  if (!membership) return freed;
  for (const std::shared_ptr<Gate>& gate : membership.mapped()) {
    if (gate->unfinished == 0) continue;
    gate->unfinished = succeeded ? gate->unfinished - 1 : 0;
    if (gate->unfinished > 0) continue;
    gates_.erase(gate->range);
    for (const JobId waiter : std::exchange(gate->waiters, {})) {
      const auto awaited = awaited_.find(waiter);
      if (awaited == awaited_.end() || awaited->second.erase(gate->range) == 0) continue;
      if (succeeded && !awaited->second.empty()) continue;
      awaited_.erase(awaited);
      freed.push_back(waiter);
    }
  }
  return freed;
}

void Dependencies::add_followers(std::set<JobId>& jobs) const {
  std::set<const Gate*> seen;
  for (std::vector<JobId> open(jobs.begin(), jobs.end()); !open.empty();) {
    const auto membership = memberships_.find(open.back());
    open.pop_back();
    if (membership == memberships_.end()) continue;
    for (const std::shared_ptr<Gate>& gate : membership->second) {
      if (!seen.insert(gate.get()).second) continue;
      for (const JobId waiter : gate->waiters) {
        if (awaited_.contains(waiter) && jobs.insert(waiter).second) open.push_back(waiter);
      }
    }
  }
}

std::optional<JobRange> Dependencies::awaited_by(JobId job) const {
  const auto awaited = awaited_.find(job);
  return awaited != awaited_.end() ? std::optional(*awaited->second.begin()) : std::nullopt;
}

}  // namespace gpuherd
