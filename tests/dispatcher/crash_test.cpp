#include "simulator/crashes.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

TEST(Crashes, BreakNoPromise) {
  const ScratchFolder folder;
  simulation::CrashCounts counts;
  for (std::uint32_t seed = 1; seed <= 25; ++seed)
    ASSERT_NO_THROW(simulation::simulate_crashes(seed, folder / "queue", counts));

  EXPECT_GT(counts.crashes, 100U);
  EXPECT_GT(counts.full_disks, 100U);
  EXPECT_GT(counts.refusals, 10U);
  EXPECT_GT(counts.jobs_done, 1000U);
  EXPECT_GT(counts.suspensions, 50U);
  EXPECT_GT(counts.grants, 500U);
  EXPECT_GT(counts.warm_starts, 50U);
}

}  // namespace
}  // namespace gpuherd
