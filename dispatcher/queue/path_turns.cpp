#include "gpuherd/dispatcher/queue/path_turns.hpp"

#include "gpuherd/model/jobs/path_uses.hpp"

namespace gpuherd {

PathUses shared_path_uses(const JobSpec& job) {
  std::vector<PathUse> uses = path_uses_of(job);
  return uses.empty() ? nullptr : std::make_shared<std::vector<PathUse>>(std::move(uses));
}

bool PathTurns::ask(Rank job, const PathUses& uses) {
  if (!uses) return true;
  const auto [known, is_new] = jobs_.try_emplace(job, Job{uses});
  if (is_new) {
    for (const PathUse& use : *uses) paths_[use.path].waiting.like(use).insert(job);
    candidates_.insert(job);
  }
  return known->second.has_turn;
}

void PathTurns::grant(Rank job, const PathUses& uses) {
  if (!uses) return;
  candidates_.erase(job);
  jobs_[job] = {uses, true};
  for (const PathUse& use : *uses) {
    Path& path = paths_[use.path];
    path.waiting.like(use).erase(job);
    path.holding.like(use).insert(job);
  }
}

void PathTurns::remove(Rank job) {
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

Rank PathTurns::take_candidate() {
  return candidates_.extract(candidates_.begin()).value();
}

std::optional<PathTurns::Obstacle> PathTurns::obstacle_for(Rank job) const {
  const auto has_one_before = [&](const std::set<Rank>& others) {
    return !others.empty() && *others.begin() < job;
  };
  for (const PathUse& use : *jobs_.at(job).uses) {
    const auto& [holding, waiting] = paths_.at(use.path);
    if (!holding.writers.empty()) return Obstacle{*holding.writers.begin(), use.path};
    if (has_one_before(waiting.writers)) return Obstacle{*waiting.writers.begin(), use.path};
    if (!use.is_written) continue;
    if (!holding.readers.empty()) return Obstacle{*holding.readers.begin(), use.path};
    if (has_one_before(waiting.readers)) return Obstacle{*waiting.readers.begin(), use.path};
  }
  return std::nullopt;
}

}  // namespace gpuherd
