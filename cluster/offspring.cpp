#include "gpuherd/cluster/offspring.hpp"

#include <algorithm>

namespace gpuherd {

void Offspring::add(JobId parent, JobRange jobs) {
  const auto elders = std::ranges::find_if(
      families_, [&](const auto& entry) { return any_contains(entry.second.jobs, parent); });
  JobRanges& all = (elders != families_.end() ? elders->second : families_[parent]).jobs;
  all.push_back(jobs);
  all = merge_ranges(std::move(all));
}

bool Offspring::on_success(JobId parent, JobId known_as) {
  const auto family = families_.find(parent);
  if (family == families_.end()) return false;
  family->second.known_as = known_as;
  return true;
}

bool Offspring::begin_look() {
  outstanding_.clear();
  bool is_needed = false;
  for (auto& [parent, family] : families_) {
    family.is_looked_at = family.known_as != JobId{};
    is_needed |= family.is_looked_at;
  }
  return is_needed;
}

void Offspring::add_outstanding(const JobRanges& jobs) {
  outstanding_.insert(outstanding_.end(), jobs.begin(), jobs.end());
  outstanding_ = merge_ranges(std::move(outstanding_));
}

std::vector<JobId> Offspring::take_done() {
  std::vector<JobId> done;
  std::erase_if(families_, [&](const auto& entry) {
    const Family& family = entry.second;
    if (!family.is_looked_at || without(family.jobs, outstanding_) != family.jobs) return false;
    done.push_back(family.known_as);
    return true;
  });
  return done;
}

}  // namespace gpuherd
