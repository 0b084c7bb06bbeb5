// Placement with regard to the jobs that wait, and what holds jobs back.

#include <gtest/gtest.h>

#include "dispatcher/machine.hpp"
#include "simulator/mixed_load.hpp"

namespace gpuherd {
namespace {

using namespace std::chrono_literals;

NodeSpec mixed_cards() {
  return {.devices = simulation::cards_of({80, 80, 16, 16})};
}

NodeSpec with_four_cores(std::size_t cards) {
  return {.devices = simulation::like_cards(cards, 96), .cpus = {0, 1, 2, 3}, .ram = 8 * kGiB};
}

TEST(Planning, SmallJobsLeaveTheLargeCardsToThoseThatNeedThem) {
  for (const bool plans_ahead : {false, true}) {
    Machine machine(mixed_cards(), {.plans_ahead = plans_ahead});
    for (const std::uint64_t gib : {2, 2, 79, 79}) machine.submit({.gib = gib});
    EXPECT_EQ(machine.decide(), plans_ahead
                                    ? "start 1 on 2, start 2 on 3, start 3 on 0, start 4 on 1"
                                    : "start 1 on 0, start 2 on 1");
  }
}

TEST(Planning, TheLastLargeCardIsKeptForAJobThatHasNotComeYet) {
  Machine machine(mixed_cards(), {});
  machine.submit({.gib = 2});
  machine.submit({.gib = 2});
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 2 on 2");
}

TEST(Planning, JobsThatShareMoveTogetherForOneThatNeedsAWholeCard) {
  Machine machine(2);
  machine.submit({.gib = 4});
  machine.submit({.gib = 4});
  machine.submit();
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 2 on 0, start 3 on 1");
}

TEST(Planning, OnlyAJobThatEndsInTimeUsesTheCardsOfAWideOne) {
  Machine machine(2);
  machine.submit({.longest = 60min});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
  machine.submit({.gpus = 2});
  machine.submit();
  machine.submit({.longest = 61min});
  machine.submit({.longest = 40min});
  machine.submit({.longest = 40min});
  EXPECT_EQ(machine.decide(), "start 5 on 1");
  machine.pass(30min);
  EXPECT_EQ(machine.end(5), "5 succeeded");
  EXPECT_EQ(machine.end(1), "1 succeeded, start 2 on 0 1");
}

TEST(Planning, CoresAndRamAreBookedAndAJobThatNeedsManyIsNotPassedForEver) {
  Machine machine(with_four_cores(4));
  machine.submit({.host = {{2, kGiB}}});
  machine.submit({.host = {{4, 0}}});
  machine.submit({.host = {{1, 0}}});
  machine.submit({.host = {{0, 8 * kGiB}}});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
  EXPECT_EQ(machine.why_waiting({2}), "needs 4 cores; other jobs have booked 2 of 4");
  EXPECT_EQ(machine.end(1), "1 succeeded, start 2 on 0, start 4 on 1");
  EXPECT_EQ(machine.end(2), "2 succeeded, start 3 on 0");
}

TEST(Planning, AJobWithoutADeviceSaysWhetherCoresOrAnEarlierJobHoldItBack) {
  Machine machine(with_four_cores(1));
  machine.submit();
  machine.submit({.host = {{0, 8 * kGiB}}});
  machine.submit({.gpus = 0, .host = {{0, kGiB}}});
  machine.submit({.gpus = 0});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
  EXPECT_EQ(machine.why_waiting({3}), "waits for its turn");
  machine.end(1);
  machine.end(2);
  EXPECT_EQ(machine.why_waiting({4}), "waits for a free core");
}

TEST(Planning, AHeldJobIsPassedAndKeepsItsPlace) {
  Machine machine(1);
  for (int job = 1; job <= 4; ++job) machine.submit();
  machine.apply(HeldByUser{{1}, true});
  EXPECT_EQ(machine.decide(), "1 queued, start 2 on 0");
  machine.apply(HeldByUser{{1}, false});
  EXPECT_EQ(machine.end(2), "1 queued, 2 succeeded, start 1 on 0");
}

TEST(Planning, ASweepKeepsToItsLimitsAndOthersGoPast) {
  Machine machine(4);
  for (int job = 1; job <= 6; ++job) machine.submit();
  machine.apply(SweepChanged{{{1}, {5}}, 2, 2});
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 2 on 1, start 6 on 2");
  EXPECT_EQ(machine.end(1, JobState::failed), "1 failed, start 3 on 3");
  EXPECT_EQ(machine.end(2, JobState::failed), "2 failed, 5 cancelled, 4 cancelled");
  EXPECT_EQ(machine.end(3, JobState::succeeded), "3 succeeded");
}

TEST(Planning, TheForecastFollowsPrioritiesAndTheTimesOfLikeJobs) {
  Machine machine(2);
  machine.submit();
  machine.submit();
  machine.decide();
  machine.submit();
  machine.submit();
  machine.submit({.priority = 1});
  const auto turns =
      forecast_turns(*machine, [](JobId job) { return Seconds(100 * job.value); }, 0);
  const auto turn_of = [&](std::uint64_t job) {
    return std::pair<int, std::int64_t>(turns.at({job}).place,
                                        turns.at({job}).expected_start / 1'000'000);
  };
  EXPECT_EQ(turn_of(5), std::pair(1, 100L));
  EXPECT_EQ(turn_of(3), std::pair(2, 200L));
  EXPECT_EQ(turn_of(4), std::pair(3, 500L));
}

TEST(Planning, SimulatedMixedLoadsWaitLessAndEndNoLater) {
  for (const simulation::MixedLoad& load : simulation::mixed_loads()) {
    const auto in_order = load.run(false, 10);
    const auto planned = load.run(true, 10);
    EXPECT_LT(planned.mean_wait_minutes, in_order.mean_wait_minutes) << load.name;
    EXPECT_LT(planned.hours, 1.01 * in_order.hours) << load.name;
  }
}

}  // namespace
}  // namespace gpuherd
