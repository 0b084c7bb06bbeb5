// An update that meets a submission which is still being queued, at each of its pauses.
#include "simulator/clients.hpp"
#include "support/testing.hpp"

namespace gpuherd::simulation {
namespace {

constexpr std::uint64_t kSweepSize = 12;
constexpr JobId kDependentJob{1};
constexpr JobId kHeldJob{kSweepSize};

// What the job then waits for, or nothing if the update came too early to change it.
std::optional<std::string> update_after(int pauses, JobId job, const JobEdit& edit) {
  const ScratchFolder folder;
  const Setup setup{StateFolder(folder / ".")};
  World world(1);
  FakeDispatcher dispatcher(setup, world, {.slice = 1});
  dispatcher.loop.connect({.now = [] { return Moment{}; },
                           .executors = {&dispatcher.files, &dispatcher.commands},
                           .on_change = [](const JobChange& /*change*/) {}});
  const auto request = std::make_shared<Submit>();
  std::vector<JobSpec>& jobs = request->submission.jobs;
  jobs.resize(kSweepSize, {.name = "step", .work = CommandWork{.arguments = {"true"}, .gpus = 0}});
  request->submission.groups = {{"sweep", kSweepSize}};
  jobs.back().held = true;
  jobs.front().after = {Siblings{kSweepSize - 1, kSweepSize - 1}};

  Slices& slices = dispatcher.loop.slices();
  slices.run(dispatcher.admission.submit({"token"}, request), [](auto& work) { work.take(); });
  while (pauses-- > 0) slices.advance();
  // A client cannot name a job to wait for before it is shown.
  if (!edit.after.empty() && dispatcher.store.jobs({kHeldJob, kHeldJob}, 1).empty()) return {};
  JobRanges changed;
  slices.run(dispatcher.admission.update({{{job, job}}, edit}),
             [&](auto& work) { changed = work.take(); });
  while (!slices.is_idle()) slices.advance();
  if (changed.empty()) return {};
  return dispatcher.loop.queue().why_waiting(job);
}

void expect_it_to_wait(JobId job, const JobEdit& edit) {
  constexpr int kMorePausesThanItHas = 70;
  for (int pauses = 0; pauses < kMorePausesThanItHas; ++pauses) {
    if (const std::optional<std::string> why = update_after(pauses, job, edit)) {
      EXPECT_EQ(*why, "waits for job 12") << "after " << pauses << " pauses";
    }
  }
  EXPECT_EQ(update_after(kMorePausesThanItHas, job, edit), "waits for job 12");
}

TEST(Arrival, AnUpdateDoesNotFreeAJobFromOneThatIsNotQueuedYet) {
  expect_it_to_wait(kDependentJob, {.priority = 1});
}

TEST(Arrival, DoesNotUndoWhatAnUpdateHasAJobWaitFor) {
  JobEdit edit{.priority = 1};
  edit.after.emplace_back(std::to_string(kHeldJob.value));
  expect_it_to_wait({kSweepSize - 1}, edit);
}

}  // namespace
}  // namespace gpuherd::simulation
