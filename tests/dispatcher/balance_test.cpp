// The scheduler's kernel side, driven by the simulator. All times are simulated.
#include <algorithm>

#include "simulator/simulator.hpp"
#include "support/property.hpp"
#include "support/testing.hpp"

namespace gpuherd::simulation {
namespace {

bool covers_exactly(std::vector<std::pair<std::uint64_t, std::uint64_t>> tiles,
                    std::uint64_t rows) {
  std::ranges::sort(tiles);
  std::uint64_t next = 0;
  for (const auto& [first, count] : tiles) {
    if (first != std::exchange(next, first + count)) return false;
  }
  return next == rows;
}

TEST(Balance, FinishesWithinFivePercentOfTheIdeal) {
  for (const Scenario& scenario : scenarios()) {
    EXPECT_LE(scenario.gpuherd_seconds(), 1.05 * scenario.ideal_seconds()) << scenario.name;
    EXPECT_GT(scenario.dealt_seconds(scenario.cards.size()), 1.05 * scenario.ideal_seconds())
        << scenario.name;
  }
}

TEST(Balance, ASlowDeviceMakesNoJobLater) {
  expect_property([] {
    const double slowness = *rc::gen::element(1.5, 4.0, 50.0, 1000.0, 100'000.0);
    Card slow = card(1000 / slowness, 1e9 / slowness);
    slow.start_seconds = *rc::gen::element(0.0, 0.5, 30.0);
    const std::uint64_t rows = std::uint64_t{1} << any_between(8U, 31U);
    const double alone = Scenario{"", {card(1000, 1e9)}, rows}.gpuherd_seconds();
    const double together = Scenario{"", {slow, card(1000, 1e9)}, rows}.gpuherd_seconds();
    // The allowance is the simulator's own jitter.
    RC_ASSERT(together <= (1.1 * alone) + 50e-6);
  });
}

TEST(Balance, ASlowDeviceThatMeetsCostlyRowsIsOvertaken) {
  expect_property([] {
    constexpr std::uint64_t kRows = 50'000'000;
    const auto first = any_between<std::uint64_t>(0, kRows - 2'000'000);
    const double slowness = *rc::gen::element(20.0, 50.0, 90.0);
    const auto seconds_on = [&](std::vector<Card> cards) {
      Simulator simulator(std::move(cards));
      simulator.make_costly(first, first + 2'000'000, 1000);
      const WorkId job = simulator.submit(kRows);
      simulator.run_until(kNever);
      RC_ASSERT(covers_exactly(simulator.outcome(job).tiles, kRows));
      return simulator.outcome(job).finished_at;
    };
    const double alone = seconds_on({card(1000, 1e9)});
    const double together = seconds_on({card(1000, 1e9), card(1000 / slowness, 1e9 / slowness)});
    RC_ASSERT(together <= (1.1 * alone) + (3 * kTileTime.count()));
  });
}

TEST(Balance, ADeviceWhoseFirstTilesStalledIsNotWrittenOff) {
  for (const double stall : {0.05, 1.0}) {
    Card gpu = card(60'000, 2e9);
    gpu.stalling_tiles = 2;
    gpu.stall_seconds = stall;
    Simulator simulator({gpu, card(1000, 1e9)});
    WorkId job;
    for (int round = 0; round < 8; ++round) {
      job = simulator.submit(300'000'000);
      simulator.run_until(kNever);
    }
    const RowsOnDevice& first = simulator.outcome(job).closing.shares.at(0);
    EXPECT_EQ(first.device, 0U) << stall;
    EXPECT_NEAR(static_cast<double>(first.rows), 200e6, 20e6) << stall;
  }
}

TEST(Balance, SharesFollowTheRates) {
  Simulator simulator(scenarios()[0].cards);
  const WorkId job = simulator.submit(837'000'000);
  simulator.run_until(kNever);
  const std::vector<RowsOnDevice>& shares = simulator.outcome(job).closing.shares;
  ASSERT_EQ(shares.size(), 3U);
  EXPECT_NEAR(static_cast<double>(shares[0].rows), 515e6, 15e6);
  EXPECT_NEAR(static_cast<double>(shares[1].rows), 312e6, 15e6);
  EXPECT_NEAR(static_cast<double>(shares[2].rows), 10e6, 1e6);
}

TEST(Balance, ASmallJobGoesWholeToTheFastestDeviceAndStartsNoOther) {
  Simulator simulator({card(300, 3e8), card(1000, 1e9), card(500, 5e8)});
  const WorkId job = simulator.submit(1000);
  simulator.run_until(kNever);
  ASSERT_EQ(simulator.outcome(job).closing.shares.size(), 1U);
  EXPECT_EQ(simulator.outcome(job).closing.shares[0].device, 1U);
  EXPECT_FALSE(simulator.worker(0).has_context());
}

TEST(Balance, ASmallJobDoesNotWaitForALongOne) {
  Simulator simulator({card(1000, 1e9), card(500, 5e8)});
  simulator.submit(150'000'000'000);
  simulator.run_until(1);
  const WorkId small = simulator.submit(1'000'000);
  simulator.run_until(2);
  EXPECT_LT(simulator.outcome(small).finished_at, 1.1);
}

TEST(Balance, JobsThatFitARingKeepTheirOrderWhateverTheirSize) {
  Simulator simulator({card(1000, 1e6)});
  std::vector<WorkId> jobs;
  for (int rows = 4000; rows > 0; rows -= 200) jobs.push_back(simulator.submit(rows));
  simulator.run_until(kNever);
  EXPECT_TRUE(std::ranges::is_sorted(
      jobs, {}, [&](WorkId job) { return simulator.outcome(job).finished_at; }));
}

TEST(Balance, ALongJobIsNotStarvedBySmallOnes) {
  Simulator simulator({card(1000, 1e9)});
  const WorkId long_job = simulator.submit(1'000'000'000);
  for (int i = 0; i < 20'000; ++i) simulator.submit(500'000);
  simulator.run_until(kNever);
  EXPECT_LT(simulator.outcome(long_job).finished_at, 2.5);
  EXPECT_GT(simulator.now(), 10);
}

TEST(Balance, AHigherPriorityTakesOverFromALongJob) {
  Simulator simulator({card(1000, 1e9)});
  simulator.submit(2'000'000'000);
  simulator.run_until(0.5);
  const WorkId urgent = simulator.submit(3'000'000'000, 1);
  simulator.run_until(kNever);
  EXPECT_NEAR(simulator.outcome(urgent).finished_at, 3.5, 0.1);
}

TEST(Balance, ATimeLimitDoesNotRunBehindAnotherJobsTile) {
  Simulator simulator({card(1000, 1000)});
  simulator.submit(10'000);
  simulator.run_until(1);
  const WorkId brief = simulator.submit(10, 0, Seconds(1));
  simulator.run_until(kNever);
  EXPECT_EQ(simulator.outcome(brief).closing.outcome, JobState::succeeded);
}

TEST(Faults, CancellingAJobBehindAnothersLongTileDoesNotRestartThatTile) {
  Card stalling = card(1000, 1e9);
  stalling.stalling_tiles = 1;
  stalling.stall_seconds = 60;
  Simulator simulator({stalling});
  const WorkId slow = simulator.submit(1000);
  const WorkId behind = simulator.submit(1000);
  simulator.run_until(0.001);
  ASSERT_EQ(simulator.worker(0).tiles().size(), 2U);
  simulator.cancel(behind);
  simulator.run_until(kNever);
  EXPECT_EQ(simulator.outcome(behind).closing.outcome, JobState::cancelled);
  EXPECT_NEAR(simulator.outcome(slow).finished_at, 60, 1) << "a second try would not stall";
}

TEST(Faults, EveryRowIsDoneExactlyOnceWhateverDies) {
  expect_property([] {
    std::vector<Card> cards(any_between<std::size_t>(1, 5));
    for (Card& one : cards) one = card(any_between(10, 1000), 1e6 * any_between(10, 1000));
    Simulator simulator(cards, any_between(0U, 1000U));
    std::map<WorkId, std::uint64_t> jobs;
    for (int step = any_between(1, 9); step > 0; --step) {
      const std::uint64_t rows = any_between<std::uint64_t>(0, 1000) << any_between(0U, 18U);
      jobs[simulator.submit(rows, any_between(0, 1))] = rows;
      simulator.run_until(simulator.now() + (any_between(0, 50) / 1000.0));
      const auto victim = any_between<std::size_t>(0, cards.size() - 1);
      if (simulator.worker(victim).is_up()) simulator.kill_worker(victim);
    }
    simulator.run_until(kNever);
    for (const auto& [job, rows] : jobs) {
      RC_ASSERT(simulator.outcome(job).finished_at != kNever);
      RC_ASSERT(simulator.outcome(job).closing.outcome == JobState::succeeded);
      RC_ASSERT(covers_exactly(simulator.outcome(job).tiles, rows));
    }
  });
}

TEST(Faults, JobsThatKillWorkersFailAloneAndTakeNoDeviceWithThem) {
  for (const std::size_t devices : {1, 3}) {
    Simulator simulator(std::vector(devices, card(1000, 1e9)));
    std::vector<WorkId> jobs;
    for (int i = 0; i < 40; ++i) {
      jobs.push_back(simulator.submit(i < 8 ? 200'000'000 : 1000));
      if (i % 4 == 0) simulator.poison(jobs.back(), i < 8 ? 123'456'789 : 500);
    }
    while (simulator.unfinished_jobs() > 0) {
      simulator.run_until(simulator.now() + 0.01);
      for (DeviceIndex device = 0; device < devices; ++device) {
        ASSERT_EQ(simulator.worker(device).set_aside_reason(), "");
      }
    }
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      EXPECT_EQ(simulator.outcome(jobs[i]).closing.outcome,
                i % 4 == 0 ? JobState::failed : JobState::succeeded)
          << i;
    }
  }
}

TEST(Faults, KillsFromOutsideKeepADeviceAsideOnlyBriefly) {
  Simulator simulator({card(1000, 1e9)});
  simulator.pause();
  simulator.submit(1000);
  for (int kill = 0; kill < 20; ++kill) {
    simulator.run_until(simulator.now() + 2.5);
    ASSERT_TRUE(simulator.worker(0).is_up());
    simulator.kill_worker(0);
  }
}

TEST(Faults, ADeviceThatKeepsFailingIsSetAsideAndTriedAgain) {
  std::vector<Card> cards(2, card(1000, 1e9));
  cards[0].dies_at = 0.1;
  Simulator simulator(cards);
  simulator.submit(20'000'000'000);
  const WorkerTrack& broken = simulator.worker(0);
  simulator.run_until(1);
  EXPECT_THAT(broken.set_aside_reason(), HasSubstr("3 failures in a row"));
  simulator.run_until(3);
  EXPECT_THAT(broken.set_aside_reason(), HasSubstr("4 failures in a row"));
}

}  // namespace
}  // namespace gpuherd::simulation
