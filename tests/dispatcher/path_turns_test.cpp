#include "gpuherd/dispatcher/queue/path_turns.hpp"

#include <map>

#include "support/property.hpp"

namespace gpuherd {
namespace {

bool clash(const PathUses& one, const PathUses& other) {
  return std::ranges::any_of(*one, [&](const PathUse& a) {
    return std::ranges::any_of(*other, [&](const PathUse& b) {
      return a.path == b.path && (a.is_written || b.is_written);
    });
  });
}

TEST(PathTurns, AJobHasItsTurnExactlyWhenNoEarlierOneClashes) {
  expect_property([] {
    PathTurns turns;
    std::map<Rank, PathUses> jobs;
    for (Rank next{0, 1}; next.arrival < 40; ++next.arrival) {
      jobs[next] = std::make_shared<std::vector<PathUse>>(
          std::vector<PathUse>{{std::to_string(any_between(0, 2)), any_between(0, 3) == 0},
                               {std::to_string(any_between(3, 9)), any_between(0, 1) == 0}});
      turns.ask(next, jobs[next]);
      const Rank ended{0, any_between<std::uint64_t>(1, next.arrival)};
      turns.remove(ended);
      jobs.erase(ended);
      while (turns.has_candidates()) {
        const Rank candidate = turns.take_candidate();
        if (!turns.obstacle_for(candidate)) turns.grant(candidate, jobs.at(candidate));
      }
      for (auto job = jobs.begin(); job != jobs.end(); ++job) {
        const bool is_free = std::none_of(jobs.begin(), job, [&](const auto& earlier) {
          return clash(earlier.second, job->second);
        });
        RC_ASSERT(turns.ask(job->first, job->second) == is_free);
      }
    }
  });
}

}  // namespace
}  // namespace gpuherd
