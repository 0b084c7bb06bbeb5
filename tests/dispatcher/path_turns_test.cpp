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
    std::map<WorkId, PathUses> jobs;
    for (WorkId next{1}; next.value < 40; ++next) {
      jobs[next] = std::make_shared<std::vector<PathUse>>(
          std::vector<PathUse>{{std::to_string(any_between(0, 2)), any_between(0, 3) == 0},
                               {std::to_string(any_between(3, 9)), any_between(0, 1) == 0}});
      turns.ask(next, jobs[next]);
      const WorkId ended{any_between<std::uint64_t>(1, next.value)};
      turns.remove(ended);
      jobs.erase(ended);
      while (turns.has_candidates()) turns.try_next();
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
