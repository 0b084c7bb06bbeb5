// How the queue tells a broken device from broken jobs.
#include "dispatcher/machine.hpp"
#include "support/property.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

using namespace std::chrono_literals;
using Verdict = DeviceHealth::Verdict;

Verdict verdict_on(const Machine& machine, DeviceIndex device) {
  return machine.node.device(device).health.verdict;
}

Machine& with_jobs(Machine& machine, int jobs) {
  for (int job = 1; job <= jobs; ++job) machine.submit();
  machine.decide();
  return machine;
}

std::string fail_three_on_the_second_card(Machine& machine) {
  with_jobs(machine, 5);
  EXPECT_EQ(machine.end(2, JobState::failed), "2 queued, start 3 on 1");
  EXPECT_EQ(machine.end(3, JobState::failed), "3 queued, start 4 on 1");
  return machine.end(4, JobState::failed);
}

TEST(Health, ADeviceRestsAfterThreeFailuresAndIsBlamedOnceOneOfThoseJobsSucceeds) {
  Machine machine(2);
  EXPECT_EQ(fail_three_on_the_second_card(machine), "4 queued, 2 queued");
  EXPECT_EQ(machine.end(1), "1 succeeded, start 2 on 0");
  EXPECT_EQ(machine.end(2), "2 succeeded, 3 queued, 4 queued, start 3 on 0");
  EXPECT_EQ(verdict_on(machine, 1), Verdict::unhealthy);
}

TEST(Health, TheFailuresStandOnceTheWitnessFailsElsewhere) {
  Machine machine(2);
  fail_three_on_the_second_card(machine);
  machine.end(1);
  EXPECT_EQ(machine.end(2, JobState::failed), "2 failed, 3 failed, 4 failed, start 5 on 0");
  EXPECT_EQ(verdict_on(machine, 1), Verdict::healthy);
}

TEST(Health, AWitnessThatIsCancelledIsReplaced) {
  Machine machine(2);
  fail_three_on_the_second_card(machine);
  machine.apply(Cancelled{{2}});
  EXPECT_EQ(machine.end(1), "2 cancelled, 1 succeeded, 3 queued, start 3 on 0");
}

TEST(Health, TheFailuresStandOnceTheWitnessRunsOutOfMemory) {
  Machine machine(2);
  fail_three_on_the_second_card(machine);
  machine.end(1);
  machine.apply(
      AttemptEnded{.attempt = {{2}, 2}, .outcome = JobState::failed, .ran_out_of_memory = true});
  EXPECT_THAT(machine.decide(), HasSubstr("2 failed, 3 failed, 4 failed"));
}

TEST(Health, AWitnessIsNotNeededOnceATrialHasSucceededOrTheOtherDevicesHaveGone) {
  for (const bool is_cleared : {true, false}) {
    Machine machine(2);
    fail_three_on_the_second_card(machine);
    machine.pass(1s);
    EXPECT_EQ(machine.decide(), "start 5 on 1");
    if (!is_cleared) machine.apply(DeviceFaulted{kLocalNode, 0, "Xid 79"});
    machine.pass(1s);
    EXPECT_THAT(is_cleared ? machine.end(5) : machine.decide(),
                HasSubstr("2 failed, 3 failed, 4 failed"));
  }
}

TEST(Health, AFailureStandsOnceTheNextJobOnItsDeviceHasLasted) {
  Machine machine(2);
  EXPECT_EQ(with_jobs(machine, 3).end(2, JobState::failed), "2 queued, start 3 on 1");
  EXPECT_THAT(machine.why_waiting({2}), HasSubstr("whether its device is at fault"));
  machine.pass(5s);
  EXPECT_EQ(machine.decide(), "2 failed");
}

TEST(Health, AFailureStandsAtOnceIfNoJobFollows) {
  Machine machine(2);
  EXPECT_EQ(with_jobs(machine, 2).end(2, JobState::failed), "2 failed");
}

TEST(Health, AJobThatEndsOfAFaultBeforeThatIsSeenRunsAgain) {
  Machine machine(2);
  with_jobs(machine, 1).pass(5h);
  EXPECT_EQ(machine.end(1, JobState::failed), "1 queued");
  machine.apply(DeviceFaulted{kLocalNode, 0, "Xid 79"});
  EXPECT_EQ(machine.decide(), "1 queued, start 1 on 1");
}

TEST(Health, EveryJobEndsWhateverFails) {
  expect_property([] {
    Machine machine(any_between<std::size_t>(2, 4));
    const int jobs = any_between(1, 40);
    for (int job = 0; job < jobs; ++job)
      machine.submit({.gpus = any_between(0, 5) == 0 ? 2U : 1U, .retries = any_between(0U, 1U)});
    const auto broken = any_between<DeviceIndex>(0, 4);
    const auto bad_jobs = any_between<std::uint64_t>(1, 50);
    for (int steps = 0; machine.decide(), (*machine).unfinished_jobs() > 0; ++steps) {
      RC_ASSERT(steps < 100 * jobs);
      if (machine.running().empty() || any_between(0, 9) == 0) {
        machine.pass(machine.running().empty() ? 600s : 1s);
        continue;
      }
      const auto [job, attempt] = *std::next(
          machine.running().begin(), any_between<long>(0, std::ssize(machine.running()) - 1));
      const bool fails =
          job.value % bad_jobs == 0 || std::ranges::count(attempt.devices, broken) > 0;
      machine.end(job.value, fails ? JobState::failed : JobState::succeeded);
    }
  });
}

TEST(Health, AFaultedDeviceIsTriedAgainLaterAndASuccessClearsIt) {
  Machine machine(1);
  machine.apply(DeviceFaulted{kLocalNode, 0, "Xid 79"});
  machine.submit();
  EXPECT_EQ(machine.decide(), "");
  EXPECT_THAT(machine.why_waiting({1}), HasSubstr("Xid 79"));
  machine.pass(10min);
  EXPECT_EQ(machine.decide(), "start 1 on 0");
  machine.end(1);
  EXPECT_EQ(verdict_on(machine, 0), Verdict::healthy);
}

TEST(Health, JobsThatFailEverywhereAllEndAndBlameNoDevice) {
  expect_property([] {
    Machine machine(any_between<std::size_t>(1, 4));
    for (int job = any_between(1, 30); job > 0; --job)
      machine.submit({.retries = any_between(0U, 2U)});
    for (machine.decide(); (*machine).unfinished_jobs() > 0;) {
      if (machine.running().empty()) {
        machine.pass(1s);
        machine.decide();
        continue;
      }
      const auto some = std::next(machine.running().begin(),
                                  any_between<long>(0, std::ssize(machine.running()) - 1));
      machine.end(some->first.value, JobState::failed);
    }
    for (DeviceIndex device = 0; device < machine.node.device_count(); ++device)
      RC_ASSERT(verdict_on(machine, device) == Verdict::healthy);
  });
}

TEST(Nodes, AJobWaitsForADeviceOrANodeThatComesLater) {
  Machine machine(1);
  for (int job = 1; job <= 3; ++job) machine.submit();
  machine.submit({.gib = 150});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
  machine.scheduler.set_node(kLocalNode, simulation::node_with(simulation::like_cards(2, 96)));
  machine.tiles.add_new_devices();
  EXPECT_EQ(machine.decide(), "start worker 1, start 2 on 1");
  machine.scheduler.set_node({1}, simulation::node_with(simulation::cards_of({192, 96})));
  EXPECT_EQ(machine.decide(), "start 3 on node 1: 1, start 4 on node 1: 0");
}

TEST(Nodes, NothingStartsOnANodeThatHasGone) {
  Machine machine(1);
  machine.scheduler.set_node({1}, simulation::node_with(simulation::like_cards(1, 96)));
  for (int job = 1; job <= 3; ++job) machine.submit();
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 2 on node 1: 0");
  machine.scheduler.remove_node({1});
  EXPECT_EQ(machine.end(2, JobState::lost), "2 lost");
  EXPECT_EQ(machine.end(1), "1 succeeded, start 3 on 0");
}

}  // namespace
}  // namespace gpuherd
