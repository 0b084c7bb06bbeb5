#include "gpuherd/dispatcher/scheduler/scheduler.hpp"

#include <map>

#include <fmt/core.h>

#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/scheduler/device_choice.hpp"
#include "support/property.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

struct Wish {
  std::uint32_t gpus = 1;
  std::optional<std::uint64_t> gib;
  std::vector<DeviceIndex> devices;
  std::int32_t priority = 0;
  std::uint32_t retries = 0;
  std::vector<JobRange> after;
};

// Cards of 96 GiB. Decisions come back as text, so that a test also shows that there were no
// others.
class Machine {
 public:
  explicit Machine(std::size_t cards, SchedulerLimits limits = {4, 2})
      : cards_(cards), scheduler_(specs(cards), limits) {
    decide();
  }

  void submit(const Wish& wish = {}) {
    CommandRequest request{wish.devices, !wish.devices.empty(), wish.gpus};
    for (DeviceIndex device = 0; wish.devices.empty() && device < cards_; ++device)
      request.devices.push_back(device);
    if (wish.gib) request.memory = *wish.gib * kGiB;
    scheduler_.add(++last_, {request, wish.priority, 0, wish.retries + 1});
    scheduler_.release(last_, wish.after);
  }

  void submit_kernel() {
    scheduler_.add(++last_, {KernelRequest{.devices = 1, .rows = 1}, 0, 0, 0});
    scheduler_.release(last_, {});
  }

  std::string decide() {
    std::vector<std::string> said;
    for (const Decision& decision : scheduler_.decide(Time{})) {
      said.push_back(std::visit(
          Overloaded{
              [&](const StartCommand& start) {
                running_[start.job] = start;
                std::string text = fmt::format("start {} on", start.job.value);
                for (const DeviceIndex device : start.devices) text += fmt::format(" {}", device);
                return text;
              },
              [](const JobEnded& end) {
                return fmt::format("{} {}", end.job.value, name_of(end.state));
              },
              [](const JobRequeued& again) { return fmt::format("requeue {}", again.job.value); },
              [](const StopCommand& stop) { return fmt::format("stop {}", stop.job.value); },
              [](const KillWorker& kill) { return fmt::format("kill worker {}", kill.device); },
              [](const StartWorker& start) { return fmt::format("start worker {}", start.device); },
              [&](const SendTile& tile) {
                return fmt::format("tile {}", (last_tile_ = tile.tile).value);
              },
              [](const auto& /*other*/) { return std::string("close"); },
          },
          decision));
    }
    return join(said, ", ");
  }

  std::string end(std::uint64_t job, JobState outcome = JobState::succeeded) {
    scheduler_.on_attempt_ended({{job}, running_.extract({job}).mapped().attempt}, outcome, "");
    return decide();
  }

  std::string finish_tile() {
    scheduler_.on_tile_ended(0, {last_tile_}, Time{});
    return decide();
  }

  Scheduler* operator->() { return &scheduler_; }
  [[nodiscard]] const std::map<JobId, StartCommand>& running() const { return running_; }

 private:
  static std::vector<DeviceSpec> specs(std::size_t cards) {
    std::vector<DeviceSpec> all;
    while (all.size() < cards) all.push_back({fmt::format("gpu{}", all.size()), 1000, 96 * kGiB});
    return all;
  }

  std::size_t cards_;
  Scheduler scheduler_;
  JobId last_;
  TileId last_tile_;
  std::map<JobId, StartCommand> running_;
};

TEST(Placement, WithoutAClaimAJobHasItsCardAlone) {
  Machine machine(2);
  machine.submit();
  machine.submit({.gib = 1});
  machine.submit();
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 2 on 1");
  EXPECT_EQ(machine->why_waiting({3}), "needs a device; all are taken");
  EXPECT_EQ(machine.end(2), "2 succeeded, start 3 on 1");
}

TEST(Placement, ClaimsArePackedByBytesUpToTheCap) {
  Machine machine(1);
  for (const std::uint64_t gib : {37, 37, 40}) machine.submit({.gib = gib});
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 2 on 0");
  EXPECT_EQ(machine->why_waiting({3}), "needs 40 GiB; gpu0 has 22 GiB free");
  for (int i = 0; i < 3; ++i) machine.submit({.gib = 1});
  EXPECT_EQ(machine.end(1), "1 succeeded, start 3 on 0, start 4 on 0, start 5 on 0");
}

TEST(Placement, AForeignProgramHoldsUpOnlyTheJobThatItIsInTheWayOf) {
  Machine machine(1);
  machine->set_usage(0, {21 * kGiB, true});
  machine.submit({.gib = 82});
  machine.submit({.gib = 10});
  EXPECT_EQ(machine.decide(), "start 2 on 0");
  machine->set_usage(0, {});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
}

TEST(Placement, ALargeJobIsNotStarvedAndHoldsUpNoOtherCard) {
  Machine machine(3);
  machine.submit({.devices = {0}});
  machine.submit({.gpus = 2, .devices = {0, 1}});
  machine.submit({.devices = {1}});
  machine.submit();
  machine.submit({.gpus = 0});
  EXPECT_EQ(machine.decide(), "start 5 on, start 1 on 0, start 4 on 2");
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
  machine->on_worker_exited(0, {}, Time{});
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
    std::vector<Wish> wishes(any_between<std::size_t>(1, 40));
    for (std::size_t submitted = 0; submitted < wishes.size() || !machine.running().empty();) {
      if (submitted < wishes.size() && (machine.running().empty() || any_between(0, 2) > 0)) {
        Wish& wish =
            wishes[submitted++] = {.gpus = any_between(0U, 3U), .priority = any_between(0, 2)};
        if (any_between(0, 2) > 0) wish.gib = any_between<std::uint64_t>(1, 96);
        machine.submit(wish);
        machine.decide();
      } else {
        const auto some = std::next(machine.running().begin(),
                                    any_between<long>(0, std::ssize(machine.running()) - 1));
        machine.end(some->first.value);
      }
      std::map<DeviceIndex, std::uint64_t> booked;
      for (const auto& [job, start] : machine.running()) {
        RC_ASSERT(start.devices.size() == wishes[job.value - 1].gpus);
        for (const DeviceIndex device : start.devices)
          booked[device] += wishes[job.value - 1].gib.value_or(96);
      }
      for (const auto& [device, gib] : booked) RC_ASSERT(gib <= 96U);
    }
    RC_ASSERT(machine->unfinished_jobs() == 0U);
  });
}

TEST(Life, RetriesThenSkipsWhatWaited) {
  Machine machine(1);
  machine.submit({.retries = 1});
  machine.submit({.after = {{{1}, {1}}}});
  machine.submit({.after = {{{1}, {2}}}});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
  EXPECT_EQ(machine->why_waiting({3}), "waits for jobs 1-2");
  EXPECT_EQ(machine.end(1, JobState::failed), "requeue 1, start 1 on 0");
  machine->on_attempt_ended({{1}, 1}, JobState::succeeded, "");
  EXPECT_EQ(machine.decide(), "") << "a late report of the first attempt";
  EXPECT_EQ(machine.end(1, JobState::failed), "1 failed, 3 skipped, 2 skipped");
}

TEST(Life, ALostOrCancelledJobIsNotRunAgain) {
  Machine machine(2);
  machine.submit({.retries = 5});
  machine.submit({.retries = 5});
  machine.submit();
  machine.decide();
  machine->cancel({2}, Time{});
  machine->cancel({3}, Time{});
  EXPECT_EQ(machine.decide(), "stop 2, 3 cancelled");
  EXPECT_EQ(machine.end(1, JobState::lost), "1 lost");
  EXPECT_EQ(machine.end(2, JobState::failed), "2 cancelled");
}

}  // namespace
}  // namespace gpuherd
