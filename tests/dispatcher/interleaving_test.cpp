// A request that comes while another is under way, at each of that one's pauses.
#include "gpuherd/dispatcher/queue/outlook.hpp"
#include "simulator/clients.hpp"
#include "support/testing.hpp"

namespace gpuherd::simulation {
namespace {

constexpr std::uint64_t kSweepSize = 12;

// A dispatcher that pauses after every job.
class SlowDispatcher {
 public:
  SlowDispatcher() {
    world_.tempt_fate = [] {};
    parts.loop.connect(
        {.now = [] { return Moment{}; },
         .runner = [this](NodeId /*node*/, RunnerId id) -> Runner& { return parts.runner(id); },
         .on_change = [](const JobChange& /*change*/) {},
         .before_deciding = [] {},
         .after_deciding = [] { return false; }});
  }

  // Its result is in `answer` once it has ended.
  void begin(Sliced<JobRanges> request) {
    parts.loop.slices().run(std::move(request), [this](auto& work) { answer = work.take(); });
  }

  void begin(std::vector<JobSpec> jobs) {
    const auto request = std::make_shared<Submit>();
    for (JobSpec& job : jobs) world_.invent(job);
    request->submission.groups = {{"sweep", jobs.size()}};
    request->submission.jobs = std::move(jobs);
    parts.loop.slices().run(parts.admission.submit({std::to_string(world_.jobs.size())}, request),
                            [](auto& work) { work.take(); });
  }

  // Returns whether anything is still under way then.
  bool advance(int pauses = INT_MAX) {
    Slices& slices = parts.loop.slices();
    while (pauses-- > 0 && !slices.is_idle()) slices.advance();
    return !slices.is_idle();
  }

  [[nodiscard]] std::string why_waiting(JobId job) const {
    return gpuherd::why_waiting(parts.loop.queue(), job);
  }

 private:
  ScratchFolder folder_;
  Setup setup_{StateFolder(folder_ / ".")};
  CrashCounts counts_;
  World world_{1, counts_};
  FakeLab lab_{world_, {}};

 public:
  FakeDispatcher parts{setup_, world_, lab_, {}, 1};
  JobRanges answer;
};

std::vector<JobSpec> sweep_of(std::size_t size, const std::vector<Dependency>& after = {}) {
  return {size, {.name = "step", .work = CommandWork{.gpus = 0}, .after = after}};
}

JobRanges only(std::uint64_t job) {
  return {{{job}, {job}}};
}

// The last time, the first request has ended before the second comes.
void at_each_pause(const std::function<void(SlowDispatcher&)>& first,
                   const std::function<void(SlowDispatcher&)>& second) {
  bool is_under_way = true;
  for (int pauses = 0; is_under_way; ++pauses) {
    SCOPED_TRACE(fmt::format("after {} pauses", pauses));
    SlowDispatcher dispatcher;
    first(dispatcher);
    is_under_way = dispatcher.advance(pauses);
    second(dispatcher);
  }
}

void submit_with_first_after_last(SlowDispatcher& dispatcher) {
  std::vector<JobSpec> jobs = sweep_of(kSweepSize);
  jobs.front().after = {Siblings{kSweepSize - 1, kSweepSize - 1}};
  dispatcher.begin(jobs);
}

void submit_after_a_cancelled_job(SlowDispatcher& dispatcher) {
  dispatcher.begin(sweep_of(1));
  dispatcher.advance();
  dispatcher.begin(dispatcher.parts.loop.cancel(only(1), false));
  dispatcher.advance();
  dispatcher.begin(sweep_of(kSweepSize, {std::string("1")}));
}

void expect_all_to_wait_for_the_first(SlowDispatcher& dispatcher) {
  dispatcher.advance();
  for (JobId job{2}; job.value <= 1 + kSweepSize; ++job)
    EXPECT_EQ(dispatcher.why_waiting(job), "waits for job 1") << "job " << job.value;
}

TEST(Interleaving, AnUpdateDoesNotFreeAJobFromOneThatIsNotQueuedYet) {
  at_each_pause(submit_with_first_after_last, [](SlowDispatcher& dispatcher) {
    dispatcher.begin(dispatcher.parts.edits.update({only(1), {.priority = 1}}));
    dispatcher.advance();
    EXPECT_EQ(dispatcher.why_waiting({1}), "waits for job 12");
  });
}

TEST(Interleaving, AnUpdateThatWaitsItsTurnLeavesOutJobsThatArriveMeanwhile) {
  // The more there are to hold, the later in the submission does the update go on.
  for (std::uint64_t held = 1; held <= 5 * kSweepSize; ++held) {
    SCOPED_TRACE(fmt::format("behind {} jobs", held));
    SlowDispatcher dispatcher;
    dispatcher.begin(sweep_of(held));
    dispatcher.advance();
    dispatcher.begin(dispatcher.parts.loop.set_held({{{1}, {held}}}, true));
    dispatcher.begin(dispatcher.parts.edits.update({{kAllJobs}, {.priority = 1}}));
    submit_with_first_after_last(dispatcher);
    dispatcher.advance();
    EXPECT_EQ(dispatcher.answer, JobRanges(1, {{1}, {held}}));
    EXPECT_EQ(dispatcher.why_waiting({held + 1}),
              fmt::format("waits for job {}", held + kSweepSize));
  }
}

TEST(Interleaving, ASubmissionDoesNotUndoWhatAnUpdateHasAJobWaitFor) {
  at_each_pause(submit_with_first_after_last, [](SlowDispatcher& dispatcher) {
    // A client cannot name a job to wait for before it is shown.
    if (dispatcher.parts.store.jobs().read(kAllJobs, 1).empty()) return;
    JobEdit edit;
    edit.after.emplace_back(std::string("12"));
    dispatcher.begin(dispatcher.parts.edits.update({only(11), edit}));
    dispatcher.advance();
    EXPECT_EQ(dispatcher.why_waiting({11}), "waits for job 12");
  });
}

TEST(Interleaving, ARetryBringsBackAllOfASubmissionThatIsBeingSkipped) {
  at_each_pause(submit_after_a_cancelled_job, [](SlowDispatcher& dispatcher) {
    dispatcher.begin(dispatcher.parts.edits.retry({only(1)}));
    expect_all_to_wait_for_the_first(dispatcher);
  });
}

TEST(Interleaving, ARetryBringsBackAllOfASubmissionThatComesAfterASkippedFollower) {
  const auto submit = [](SlowDispatcher& dispatcher) {
    submit_after_a_cancelled_job(dispatcher);
    dispatcher.advance();
    dispatcher.begin(sweep_of(kSweepSize, {std::string("2")}));
  };
  at_each_pause(submit, [](SlowDispatcher& dispatcher) {
    dispatcher.begin(dispatcher.parts.edits.retry({only(1)}));
    dispatcher.advance();
    for (JobId job{2 + kSweepSize}; job.value <= 1 + (2 * kSweepSize); ++job)
      EXPECT_EQ(dispatcher.why_waiting(job), "waits for job 2") << "job " << job.value;
  });
}

TEST(Interleaving, AnUpdateDoesNotSkipAFollowerThatIsBeingRetried) {
  const auto retry = [](SlowDispatcher& dispatcher) {
    submit_after_a_cancelled_job(dispatcher);
    dispatcher.advance();
    dispatcher.begin(dispatcher.parts.edits.retry({only(1)}));
  };
  at_each_pause(retry, [](SlowDispatcher& dispatcher) {
    dispatcher.begin(dispatcher.parts.edits.update({only(1 + kSweepSize), {.priority = 1}}));
    expect_all_to_wait_for_the_first(dispatcher);
  });
}

TEST(Interleaving, ACancelOfQueuedJobsSparesOneThatStartsMeanwhile) {
  SlowDispatcher dispatcher;
  dispatcher.begin(sweep_of(kSweepSize));
  dispatcher.advance();
  dispatcher.begin(dispatcher.parts.loop.cancel({kAllJobs}, true));
  dispatcher.parts.loop.settle();
  dispatcher.advance();
  EXPECT_EQ(dispatcher.answer, JobRanges(1, {{2}, {kSweepSize}}));
  EXPECT_EQ(dispatcher.parts.loop.queue().jobs().running(), std::set{JobId{1}});
}

}  // namespace
}  // namespace gpuherd::simulation
