#include "gpuherd/dispatcher/queue/path_turns.hpp"

#include "gpuherd/common/jobs/path_uses.hpp"

namespace gpuherd {

PathUses shared_path_uses(const JobSpec& job) {
  std::vector<PathUse> uses = path_uses_of(job);
  return uses.empty() ? nullptr : std::make_shared<std::vector<PathUse>>(std::move(uses));
}

bool PathTurns::ask(WorkId job, const PathUses& uses) {
  if (!uses) return true;
  const auto [known, is_new] = jobs_.try_emplace(job, Job{uses});
  if (is_new) {
    for (const PathUse& use : *uses) paths_[use.path].waiting.like(use).insert(job);
    candidates_.insert(job);
  }
  return known->second.has_turn;
}

void PathTurns::grant(WorkId job, const PathUses& uses) {
  if (!uses) return;
  jobs_[job] = {uses, true};
  for (const PathUse& use : *uses) {
    Path& path = paths_[use.path];
    path.waiting.like(use).erase(job);
    path.holding.like(use).insert(job);
  }
}

void PathTurns::remove(WorkId job) {
  const auto removed = jobs_.extract(job);
  if (!removed) return;
  candidates_.erase(job);
  for (const PathUse& use : *removed.mapped().uses) {
    auto& [holding, waiting] = paths_.at(use.path);
    holding.like(use).erase(job);
    waiting.like(use).erase(job);
    const auto writer = waiting.writers.begin();
    if (writer != waiting.writers.end()) candidates_.insert(*writer);
    if (use.is_written && holding.writers.empty()) {
      candidates_.insert(waiting.readers.begin(), writer != waiting.writers.end()
                                                      ? waiting.readers.lower_bound(*writer)
                                                      : waiting.readers.end());
    }
    if (holding.empty() && waiting.empty()) paths_.erase(use.path);
  }
}

std::optional<WorkId> PathTurns::try_next() {
  const WorkId job = candidates_.extract(candidates_.begin()).value();
  if (obstacle_for(job)) return std::nullopt;
  grant(job, PathUses(jobs_.at(job).uses));
  return job;
}

std::optional<PathTurns::Obstacle> PathTurns::obstacle_for(WorkId job) const {
  for (const PathUse& use : *jobs_.at(job).uses) {
    const auto& [holding, waiting] = paths_.at(use.path);
    for (const std::set<WorkId>* others :
         {&holding.writers, &waiting.writers, &holding.readers, &waiting.readers}) {
      const bool write = others == &holding.writers || others == &waiting.writers;
      const bool hold = others == &holding.writers || others == &holding.readers;
      if ((write || use.is_written) && !others->empty() && (hold || *others->begin() < job))
        return Obstacle{*others->begin(), use.path};
    }
  }
  return std::nullopt;
}

}  // namespace gpuherd
