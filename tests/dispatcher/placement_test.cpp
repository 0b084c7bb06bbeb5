#include <map>

#include <fmt/core.h>

#include "dispatcher/machine.hpp"
#include "gpuherd/scheduler/closest_devices.hpp"
#include "support/property.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

TEST(Placement, StepsWaitForMemoryInTheirTurnAndStartAgainTogether) {
  Machine machine(2);
  machine.submit({.gib = 60});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
  machine.submit_steps(150);
  machine.submit({.gib = 1});
  EXPECT_EQ(machine.decide(), "");
  EXPECT_EQ(machine.end(1), "1 succeeded, tile 1, tile 2");
  machine.end_worker(1, WorkerExit::Cause::killed);
  EXPECT_EQ(machine.decide(), "drop, start worker 1, start 3 on 1");
  EXPECT_EQ(machine.end_tile({{1}, TileOutcome::dropped}), "tile 3, tile 4");
}

TEST(Placement, ASmallJobBehindStepsDoesNotHideTheOlderJobThatTheyWaitFor) {
  Machine machine(1);
  machine.submit_kernel(kGiB);
  machine.submit_steps(1);
  machine.submit_kernel(1);
  EXPECT_EQ(machine.decide(), "tile 1");
}

TEST(Placement, ATeamIsChosenAndLinedUpByItsLinks) {
  const auto team_of = [](std::uint64_t members) {
    Machine machine(4);
    machine.node.set_distances({{0, 9, 2, 9}, {9, 0, 9, 1}, {2, 9, 0, 9}, {9, 1, 9, 0}}, {});
    machine.submit_steps(1, members);
    machine.decide();
    std::vector<DeviceIndex> team(members);
    for (DeviceIndex device = 0; device < 4; ++device) {
      for (const SentTile& tile : machine.tiles.worker(device).tiles())
        team.at(tile.member) = device;
    }
    return team;
  };
  EXPECT_EQ(team_of(2), (std::vector<DeviceIndex>{1, 3}));
  EXPECT_EQ(team_of(4), (std::vector<DeviceIndex>{0, 2, 1, 3}));
}

TEST(Placement, WithoutAClaimAJobHasItsCardAlone) {
  Machine machine(2);
  machine.submit();
  machine.submit({.gib = 1});
  machine.submit();
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 2 on 1");
  EXPECT_EQ(machine.why_waiting({3}), "needs a device; all are taken");
  EXPECT_EQ(machine.end(2), "2 succeeded, start 3 on 1");
}

TEST(Placement, AWarmProcessTakesItsOwnCallsAndLeavesOnlyWhenItsCardIsNeeded) {
  Machine machine(2);
  machine.submit({.process = 7});
  machine.decide();
  EXPECT_EQ(machine.end_warm(1), "1 succeeded");
  machine.submit({.process = 8});
  machine.submit({.process = 7});
  EXPECT_EQ(machine.decide(), "start 2 on 1, start 3 on 0 in 101");
  machine.submit();
  EXPECT_EQ(machine.end_warm(2), "2 succeeded, revoke 102");
  EXPECT_EQ(machine.end_warm(3), "3 succeeded");
  machine.scheduler.release({102});
  EXPECT_EQ(machine.decide(), "start 4 on 1");
}

TEST(Placement, AWarmProcessWhoseCallNeverBeganKeepsItsCardUntilItHasGone) {
  Machine machine(1);
  machine.submit({.process = 7});
  machine.submit({.process = 7});
  machine.decide();
  EXPECT_EQ(machine.end_warm(1), "1 succeeded, start 2 on 0 in 101");
  EXPECT_EQ(machine.end(2, JobState::queued), "2 queued, revoke 101");
  machine.scheduler.release({101});
  EXPECT_EQ(machine.decide(), "start 2 on 0");
}

TEST(Placement, OnlyAsManyOfAPoolsProcessesAreAskedToLeaveAsAJobNeedsAndTheIdleFirst) {
  Machine machine(4);
  for (int process = 0; process < 3; ++process) machine.submit({.preemption = Preemption::by_rank});
  machine.submit();
  const auto asked = [&] {
    machine.decide();
    std::string jobs;
    for (const std::uint64_t job : {1, 2, 3})
      jobs += machine.is_revoked(job) ? std::to_string(job) : "";
    return jobs;
  };
  machine.submit({.gpus = 2});
  EXPECT_EQ(asked(), "");
  machine.scheduler.find({3})->is_idle = true;
  EXPECT_EQ(asked(), "");
  machine.submit({.priority = 1});
  EXPECT_EQ(asked(), "3");
  machine.submit({.priority = 1});
  EXPECT_EQ(asked(), "13");
}

TEST(Placement, AnEarlierJobOutranksAPoolsProcessUnlessItIsOneItself) {
  for (const bool gives_way : {false, true}) {
    Machine machine(1);
    const ResourceRequest request{.preemption =
                                      gives_way ? Preemption::by_rank : Preemption::never};
    machine.apply(Admitted{{0}, {9}, {request}});
    machine.submit({.preemption = Preemption::by_rank});
    EXPECT_EQ(machine.decide(), "start 1 on 0");
    machine.apply(Released{{9}});
    machine.decide();
    EXPECT_EQ(machine.is_revoked(1), !gives_way);
  }
}

TEST(Placement, ClaimsArePackedByBytesUpToTheCap) {
  Machine machine(1);
  for (const std::uint64_t gib : {37, 37, 40}) machine.submit({.gib = gib});
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 2 on 0");
  EXPECT_EQ(machine.why_waiting({3}), "needs 40 GiB; gpu0 has 22 GiB free");
  for (int i = 0; i < 3; ++i) machine.submit({.gib = 1});
  EXPECT_EQ(machine.end(1), "1 succeeded, start 3 on 0, start 4 on 0, start 5 on 0");
}

TEST(Placement, AForeignProgramHoldsUpOnlyTheJobThatItIsInTheWayOf) {
  Machine machine(1);
  machine.node.device(0).booking.set_usage({21 * kGiB, true});
  machine.submit({.gib = 82});
  machine.submit({.gib = 10});
  EXPECT_EQ(machine.decide(), "start 2 on 0");
  machine.node.device(0).booking.set_usage({});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
}

TEST(Placement, ALargeJobIsNotStarvedAndHoldsUpNoOtherCard) {
  Machine machine(3);
  machine.submit({.devices = {0}});
  machine.submit({.gpus = 2, .devices = {0, 1}});
  machine.submit({.devices = {1}});
  machine.submit();
  machine.submit({.gpus = 0});
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 4 on 2, start 5 on");
  EXPECT_EQ(machine.end(1), "1 succeeded, start 2 on 0 1");
}

TEST(Placement, FollowsPriorityThenArrivalAndTheOrderOfPreference) {
  Machine machine(2);
  machine.submit();
  machine.submit({.priority = -1});
  machine.submit({.devices = {1, 0}, .priority = 5});
  EXPECT_EQ(machine.decide(), "start 3 on 1, start 1 on 0");
}

TEST(Placement, AWarmWorkerGoesBeforeACommandGetsTheCardAlone) {
  Machine machine(1);
  machine.submit_kernel();
  machine.submit();
  EXPECT_EQ(machine.decide(), "tile 1");
  EXPECT_EQ(machine.finish_tile(), "tile 2");
  EXPECT_EQ(machine.finish_tile(), "close, kill worker 0");
  machine.end_worker(0);
  machine.submit_kernel();
  EXPECT_EQ(machine.decide(), "start worker 0, start 2 on 0");
  EXPECT_EQ(machine.end(2), "2 succeeded, tile 3");
}

TEST(Placement, SeveralDevicesAreTheClosestTogether) {
  const Distances pairs{{0, 9, 1, 9}, {9, 0, 9, 2}, {1, 9, 0, 9}, {9, 2, 9, 0}};
  EXPECT_THAT(closest_devices({0, 1, 2, 3}, 2, pairs), ElementsAre(0, 2));
  EXPECT_THAT(closest_devices({0, 1, 3}, 2, pairs), ElementsAre(1, 3));
  EXPECT_THAT(closest_devices({3, 1, 0}, 2, {}), ElementsAre(3, 1));
}

TEST(Placement, NeverOverbooksAndFinishesEverything) {
  expect_property([] {
    Machine machine(3);
    std::vector<Asked> requests(any_between<std::size_t>(1, 40));
    for (std::size_t submitted = 0; submitted < requests.size() || !machine.running().empty();) {
      if (submitted < requests.size() && (machine.running().empty() || any_between(0, 2) > 0)) {
        Asked& asked =
            requests[submitted++] = {.gpus = any_between(0U, 3U), .priority = any_between(0, 2)};
        if (any_between(0, 2) > 0) asked.gib = any_between<std::uint64_t>(1, 96);
        machine.submit(asked);
        machine.decide();
      } else {
        const auto some = std::next(machine.running().begin(),
                                    any_between<long>(0, std::ssize(machine.running()) - 1));
        machine.end(some->first.value);
      }
      std::map<DeviceIndex, std::uint64_t> booked;
      for (const auto& [job, start] : machine.running()) {
        RC_ASSERT(start.devices.size() == requests[job.value - 1].gpus);
        for (const DeviceIndex device : start.devices)
          booked[device] += requests[job.value - 1].gib.value_or(96);
      }
      for (const auto& [device, gib] : booked) RC_ASSERT(gib <= 96U);
    }
    RC_ASSERT((*machine).unfinished_jobs() == 0U);
  });
}

TEST(Life, RetriesThenSkipsWhatWaited) {
  Machine machine(1);
  machine.submit({.retries = 1});
  machine.submit({.after = {Awaited{{{1}, {1}}}}});
  machine.submit({.after = {Awaited{{{1}, {2}}}}});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
  EXPECT_EQ(machine.why_waiting({3}), "waits for jobs 1-2");
  EXPECT_EQ(machine.end(1, JobState::failed), "1 queued, start 1 on 0");
  machine.apply(AttemptEnded{{{1}, 1}});
  EXPECT_EQ(machine.decide(), "") << "a late report of the first attempt";
  EXPECT_EQ(machine.end(1, JobState::failed), "1 failed, 2 skipped, 3 skipped");
}

TEST(Life, AForegroundCommandThatNeverBeganWaitsForItsClientAfterARestart) {
  Machine machine(1);
  machine.apply(Admitted{{1},
                         {1},
                         {},
                         {.state = JobState::running, .foreground = true, .attempts = 1},
                         std::make_unique<AttemptRecord>()});
  machine.decide();
  machine.apply(AttemptEnded{{{1}, 1}, JobState::queued});
  EXPECT_EQ(machine.decide(), "1 queued");
  machine.apply(Released{{1}});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
}

TEST(Life, ALostOrCancelledJobIsNotRunAgain) {
  Machine machine(2);
  machine.submit({.retries = 5});
  machine.submit({.retries = 5});
  machine.submit();
  machine.decide();
  machine.apply(Cancelled{{2}});
  machine.apply(Cancelled{{3}});
  EXPECT_EQ(machine.decide(), "3 cancelled, stop 2");
  EXPECT_EQ(machine.end(1, JobState::lost), "1 lost");
  EXPECT_EQ(machine.end(2, JobState::failed), "2 cancelled");
}

}  // namespace
}  // namespace gpuherd
