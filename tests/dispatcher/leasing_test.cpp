// When placement leases a device to a client, and when it takes that back.
#include "dispatcher/machine.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

using namespace std::chrono_literals;

class Leasing : public testing::Test {
 protected:
  // It takes two jobs to know how long they are.
  void SetUp() override {
    machine_.submit_small(1);
    ASSERT_EQ(machine_.decide(), "tile 1");
    ASSERT_EQ(machine_.finish_tile(), "tile 2");
    ASSERT_EQ(machine_.finish_tile(), "close");
    ASSERT_EQ(run_small(1), "lease on 0, close");
  }

  std::string run_small(std::uint64_t lessee) {
    machine_.submit_small(lessee);
    EXPECT_THAT(machine_.decide(), testing::StartsWith("tile"));
    return machine_.finish_tile();
  }

  Machine machine_{1};
};

TEST_F(Leasing, ShortJobsOfItsPriorityRunBesideALease) {
  EXPECT_EQ(run_small(2), "close");
  EXPECT_EQ(run_small(1), "form on 0, close");
}

TEST_F(Leasing, AnyOtherJobWaitsUntilItHasBeenTakenBack) {
  for (const auto& [priority, rows] : {std::pair{1, 1}, {-1, 1}, {0, 100'000}}) {
    machine_.submit_small(0, priority, rows);
    EXPECT_EQ(machine_.decide(), "recall 0");
    EXPECT_THAT(machine_.end_lease(), testing::StartsWith("tile"));
    EXPECT_EQ(machine_.finish_tile(), "close");
    EXPECT_EQ(run_small(1), "close");
    machine_.pass(1s);
    EXPECT_EQ(run_small(1), "lease on 0, close");
  }
}

TEST_F(Leasing, ACommandWaitsForTheRingAndThenForTheWorker) {
  machine_.submit();
  EXPECT_EQ(machine_.decide(), "recall 0");
  EXPECT_EQ(machine_.end_lease(), "kill worker 0");
}

TEST_F(Leasing, OnlyACancelCostsAWorkerThatClingsToIt) {
  machine_.scheduler.set_paused(true);
  EXPECT_EQ(machine_.decide(), "recall 0");
  machine_.pass(1h);
  EXPECT_EQ(machine_.decide(), "");
  machine_.tiles.give_up_lease(0, true, machine_.now());
  machine_.pass(1s);
  EXPECT_EQ(machine_.decide(), "");
  machine_.pass(1s);
  EXPECT_EQ(machine_.decide(), "kill worker 0");
}

}  // namespace
}  // namespace gpuherd
