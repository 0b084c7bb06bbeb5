#include "gpuherd/worker/route_trial.hpp"

#include "gpuherd/common/limits.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

using namespace std::chrono_literals;

TEST(RouteTrial, SettlesOnTheFasterRouteDespiteASlowFirstTry) {
  for (const std::chrono::nanoseconds copy_time : {9ms, 11ms}) {
    RouteTrial trial;
    std::vector<bool> choices;
    for (TileId tile; choices.size() < 8; ++tile) {
      const bool copies = trial.should_copy(tile, kGiB);
      const bool first_try = choices.empty() || choices.back() != copies;
      trial.on_ended({tile, TileOutcome::done, (copies ? copy_time : 10ms) * (first_try ? 5 : 1)});
      choices.push_back(copies);
    }
    const bool faster = copy_time < 10ms;
    EXPECT_THAT(choices, ElementsAre(false, false, false, true, true, true, faster, faster));
    EXPECT_FALSE(trial.should_copy({99}, kMiB));
  }
}

}  // namespace
}  // namespace gpuherd
