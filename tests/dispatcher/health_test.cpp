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

TEST(Health, ADeviceRestsAfterThreeFailuresAndIsBlamedOnceOneOfThoseJobsSucceeds) {
  Machine machine(2);
  machine.submit();
  for (int job = 2; job <= 5; ++job) machine.submit({.retries = job == 4 ? 1U : 0U});
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 2 on 1");
  EXPECT_EQ(machine.end(2, JobState::failed), "2 failed, start 3 on 1");
  EXPECT_EQ(machine.end(3, JobState::failed), "3 failed, start 4 on 1");
  EXPECT_EQ(machine.end(4, JobState::failed), "4 queued");
  EXPECT_EQ(machine.end(1), "1 succeeded, start 4 on 0");
  EXPECT_EQ(machine.end(4), "4 succeeded, start 5 on 0, retry 2, retry 3");
  EXPECT_EQ(verdict_on(machine, 1), Verdict::unhealthy);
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
      RC_ASSERT(!machine.running().empty());
      const auto some = std::next(machine.running().begin(),
                                  any_between<long>(0, std::ssize(machine.running()) - 1));
      RC_ASSERT(machine.end(some->first.value, JobState::failed).find("retry") ==
                std::string::npos);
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
