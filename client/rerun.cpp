#include "gpuherd/client/rerun.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/model/jobs/submission_checks.hpp"

namespace gpuherd {
namespace {

// Returns whether it has its code.
bool prepare(JobSpec& job, const JobReport& earlier, const std::optional<JobEdit>& edit) {
  auto* work = std::get_if<CommandWork>(&job.work);
  if (work == nullptr || work->gives_way)
    fail("job {} is {}; run what submitted it again", earlier.id.value,
         work == nullptr ? "a kernel job, whose files are not stored" : "a process of a pool");
  for (std::vector<Dependency>* list : job.dependencies()) list->clear();
  job.held = false;
  if (earlier.attempts > 0) work->code = earlier.code;
  if (work->code && work->code->id.empty()) work->code.reset();
  work->snapshot = static_cast<bool>(work->code);
  if (edit) edit->apply_to(job);
  if (!work->runs_snapshot()) work->code.reset();
  return work->code || (edit && edit->renews_code());
}

}  // namespace

Rerun rerun(Queue& queue, const JobRanges& jobs, const std::optional<JobEdit>& edit) {
  if (!queue.record().empty()) fail("a batch's job is run again with `gpuherd retry`");
  // All are checked before any is queued. Those that came together stay together.
  std::map<std::int64_t, std::pair<JobId, Submission>> by_submission;
  std::vector<JobId> without_code;
  queue.for_each_job_in_detail(jobs, [&](const JobReport& earlier, const JobDetails& details) {
    auto& [first, submission] =
        by_submission.try_emplace(earlier.submitted_at, earlier.id, Submission{}).first->second;
    JobSpec& job = submission.jobs.emplace_back(details.spec);
    if (!prepare(job, earlier, edit)) without_code.push_back(earlier.id);
    const std::string_view name = base_name(job.name);
    if (submission.groups.empty() || submission.groups.back().name != name) {
      JobGroup& group = submission.groups.emplace_back(
          JobGroup{std::string(name), 0, {.max_running = details.sweep.max_running}});
      if (edit) edit->apply_to(group.terms);
    }
    ++submission.groups.back().size;
  });
  Rerun result{.without_code = to_ranges(without_code)};
  for (auto& [time, entry] : by_submission)
    result.jobs.push_back(queue.submit(std::move(entry.second), queue.submitter_of(entry.first)));
  result.jobs = merge_ranges(std::move(result.jobs));
  return result;
}

}  // namespace gpuherd
