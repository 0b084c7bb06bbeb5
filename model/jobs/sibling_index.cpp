#include "gpuherd/model/jobs/sibling_index.hpp"

#include <algorithm>

namespace gpuherd {

void add_run(std::vector<Siblings>& runs, const Siblings& next) {
  if (!runs.empty() && runs.back().last + 1 == next.first) {
    runs.back().last = next.last;
  } else {
    runs.push_back(next);
  }
}

std::vector<Siblings> SiblingIndex::runs_of(const Siblings& siblings) {
  if (siblings.name.empty()) return {siblings};
  if (runs_.empty()) {
    for (std::uint64_t job = 0; const JobGroup& group : submission_.groups) {
      const std::uint64_t end = job + group.size;
      add_run(runs_[group.name], {job, end - 1});
      for (; job < end; ++job) {
        const std::string& name = submission_.jobs[job].name;
        if (name != group.name) add_run(runs_[name], {job, job});
      }
    }
  }
  std::vector<Siblings> runs;
  for (const Siblings& run : runs_[siblings.name]) {
    if (run.last >= siblings.first && run.first <= siblings.last)
      runs.push_back({std::max(run.first, siblings.first), std::min(run.last, siblings.last)});
  }
  return runs;
}

}  // namespace gpuherd
