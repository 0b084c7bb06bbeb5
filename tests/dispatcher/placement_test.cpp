#include <map>

#include <fmt/core.h>

#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/placement/device_choice.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"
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
  std::vector<Awaited> after;
  std::uint64_t process = 0;
  bool gives_way = false;
};

// Cards of 96 GiB. Decisions come back as text, so that a test also shows that there were no
// others.
class Machine {
 public:
  explicit Machine(std::size_t cards, SchedulerLimits limits = {4, 2})
      : cards_(cards), queue_(specs(cards), limits) {
    decide();
  }

  void submit(const Wish& wish = {}) {
    CommandRequest request{wish.devices, !wish.devices.empty(), wish.gpus, {}, 0,
                           wish.process, wish.gives_way};
    for (DeviceIndex device = 0; wish.devices.empty() && device < cards_; ++device)
      request.devices.push_back(device);
    if (wish.gib) request.memory = *wish.gib * kGiB;
    ++last_;
    apply(Admitted{{last_.value},
                   last_,
                   {.needs = request, .priority = wish.priority},
                   {.last_attempt = wish.retries + 1}});
    apply(Released{last_, wish.after});
  }

  void submit_kernel() {
    apply(Admitted{.work = {(++last_).value}, .terms = {KernelRequest{.devices = 1, .rows = 1}}});
  }

  void submit_steps(std::uint64_t gib) {
    const auto team =
        std::make_shared<TeamRequest>(TeamRequest{{gib * kGiB, 0, gib * kGiB}, 100, 100});
    apply(
        Admitted{.work = {(++last_).value},
                 .terms = {KernelRequest{.devices = (1U << cards_) - 1, .rows = 1, .team = team}}});
  }

  void apply(Event event) { queue_.apply(std::move(event), {}); }

  std::string decide() {
    Effects effects;
    queue_.decide({}, effects);
    std::vector<std::string> said;
    for (const JobChange& change : queue_.take_changes()) {
      const JobState state = change.status.state;
      if (state != JobState::running)
        said.push_back(fmt::format("{} {}", change.job.value, name_of(state)));
    }
    for (const auto& effect : effects.at_once)
      said.push_back(std::visit([this](const auto& held) { return this->text_of(held); }, effect));
    for (const JobEffect& effect : effects.once_stored) said.push_back(text_of(effect));
    return join(said, ", ");
  }

  std::string end(std::uint64_t job, JobState outcome = JobState::succeeded) {
    apply(AttemptEnded{running_.extract({job}).mapped().attempt, outcome});
    return decide();
  }

  // Its process is called 100 plus the job's number.
  std::string end_warm(std::uint64_t job) {
    apply(AttemptEnded{.attempt = running_.extract({job}).mapped().attempt,
                       .warm_process = {100 + job}});
    return decide();
  }

  std::string finish_tile() {
    apply(TileReported{0, {last_tile_}});
    return decide();
  }

  struct Running {
    AttemptId attempt;
    std::vector<DeviceIndex> devices;
  };

  const JobQueue* operator->() const { return &queue_; }
  [[nodiscard]] const std::map<JobId, Running>& running() const { return running_; }

 private:
  static std::vector<DeviceSpec> specs(std::size_t cards) {
    std::vector<DeviceSpec> all;
    while (all.size() < cards) all.push_back({fmt::format("gpu{}", all.size()), 1000, 96 * kGiB});
    return all;
  }

  std::string text_of(const JobEffect& effect) {
    if (std::holds_alternative<Abort>(effect.action))
      return fmt::format("stop {}", effect.attempt.work.value);
    const auto* start = std::get_if<Start>(&effect.action);
    if (start == nullptr) return "close";
    running_[effect.job] = {effect.attempt, start->devices};
    std::string text = fmt::format("start {} on", effect.job.value);
    for (const DeviceIndex device : start->devices) text += fmt::format(" {}", device);
    return start->warm_process == WorkId{}
               ? text
               : fmt::format("{} in {}", text, start->warm_process.value);
  }

  std::string text_of(const WorkerEffect& effect) {
    return std::visit(
        Overloaded{
            [](const KillWorker& kill) { return fmt::format("kill worker {}", kill.device); },
            [](const StartWorker& start) { return fmt::format("start worker {}", start.device); },
            [](const DropTiles& /*drop*/) { return std::string("drop"); },
            [&](const SendTile& tile) {
              return fmt::format("tile {}", (last_tile_ = tile.tile).value);
            },
        },
        effect);
  }

  std::size_t cards_;
  JobQueue queue_;
  JobId last_;
  TileId last_tile_;
  std::map<JobId, Running> running_;
};

TEST(Placement, StepsWaitForMemoryInTheirTurnAndStartAgainTogether) {
  Machine machine(2);
  machine.submit({.gib = 60});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
  machine.submit_steps(150);
  machine.submit({.gib = 1});
  EXPECT_EQ(machine.decide(), "");
  EXPECT_EQ(machine.end(1), "1 succeeded, tile 1, tile 2");
  machine.apply(WorkerExited{1, {WorkerExit::Cause::killed}});
  EXPECT_EQ(machine.decide(), "drop, start worker 1, start 3 on 1");
  machine.apply(TileReported{0, {{1}, TileOutcome::dropped}});
  EXPECT_EQ(machine.decide(), "tile 3, tile 4");
}

TEST(Placement, WithoutAClaimAJobHasItsCardAlone) {
  Machine machine(2);
  machine.submit();
  machine.submit({.gib = 1});
  machine.submit();
  EXPECT_EQ(machine.decide(), "start 1 on 0, start 2 on 1");
  EXPECT_EQ(machine->why_waiting({3}), "needs a device; all are taken");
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
  EXPECT_EQ(machine.end_warm(2), "2 succeeded, stop 102");
  EXPECT_EQ(machine.end_warm(3), "3 succeeded");
  machine.apply(DevicesOccupied{{102}});
  EXPECT_EQ(machine.decide(), "start 4 on 1");
}

TEST(Placement, AWarmProcessWhoseCallNeverBeganKeepsItsCardUntilItHasGone) {
  Machine machine(1);
  machine.submit({.process = 7});
  machine.submit({.process = 7});
  machine.decide();
  EXPECT_EQ(machine.end_warm(1), "1 succeeded, start 2 on 0 in 101");
  EXPECT_EQ(machine.end(2, JobState::queued), "2 queued, stop 101");
  machine.apply(DevicesOccupied{{101}});
  EXPECT_EQ(machine.decide(), "start 2 on 0");
}

TEST(Placement, OnlyAsManyOfAPoolsProcessesAreAskedToLeaveAsAJobNeedsAndTheIdleFirst) {
  Machine machine(4);
  for (int process = 0; process < 3; ++process) machine.submit({.gives_way = true});
  machine.submit();
  const auto asked = [&] {
    machine.decide();
    std::string jobs;
    for (const std::uint64_t job : {1, 2, 3})
      jobs += machine->placement().commands().is_asked_to_leave({job}) ? std::to_string(job) : "";
    return jobs;
  };
  machine.submit({.gpus = 2});
  EXPECT_EQ(asked(), "");
  machine.apply(IdlenessChanged{{3}, true});
  EXPECT_EQ(asked(), "");
  machine.submit({.priority = 1});
  EXPECT_EQ(asked(), "3");
  machine.submit({.priority = 1});
  EXPECT_EQ(asked(), "13");
}

TEST(Placement, AnEarlierJobOutranksAPoolsProcessUnlessItIsOneItself) {
  for (const bool gives_way : {false, true}) {
    Machine machine(1);
    const CommandRequest request{.devices = {0}, .gives_way = gives_way};
    machine.apply(Admitted{{0}, {9}, {.needs = request}});
    machine.submit({.gives_way = true});
    EXPECT_EQ(machine.decide(), "start 1 on 0");
    machine.apply(Released{{9}});
    machine.decide();
    EXPECT_EQ(machine->placement().commands().is_asked_to_leave({1}), !gives_way);
  }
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
  machine.apply(UsageMeasured{0, {21 * kGiB, true}});
  machine.submit({.gib = 82});
  machine.submit({.gib = 10});
  EXPECT_EQ(machine.decide(), "start 2 on 0");
  machine.apply(UsageMeasured{0, {}});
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
  machine.apply(WorkerExited{});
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
  machine.submit({.after = {Awaited{{{1}, {1}}}}});
  machine.submit({.after = {Awaited{{{1}, {2}}}}});
  EXPECT_EQ(machine.decide(), "start 1 on 0");
  EXPECT_EQ(machine->why_waiting({3}), "waits for jobs 1-2");
  EXPECT_EQ(machine.end(1, JobState::failed), "1 queued, start 1 on 0");
  machine.apply(AttemptEnded{{{1}, 1}});
  EXPECT_EQ(machine.decide(), "") << "a late report of the first attempt";
  EXPECT_EQ(machine.end(1, JobState::failed), "1 failed, 2 skipped, 3 skipped");
}

TEST(Life, AForegroundCommandThatNeverBeganWaitsForItsClientAfterARestart) {
  Machine machine(1);
  machine.apply(Admitted{{1},
                         {1},
                         {CommandRequest{{0}}},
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
