#include "gpuherd/cli/outcome.hpp"

#include <ranges>

#include <fmt/core.h>

#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/output/job_table.hpp"
#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/client/output/progress_line.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

void tell_earlier_failures(Queue& queue, const std::vector<std::string>& names) {
  constexpr std::size_t kMostListed = 20;
  const JobRanges failed = names.empty() ? JobRanges() : queue.earlier_failures(names);
  if (failed.empty()) return;
  std::vector<std::string> ids;
  for (const JobRange& range : failed | std::views::take(kMostListed))
    ids.push_back(format_range(range));
  std::string remedy = fmt::format("`gpuherd clean {}` drops it", join(ids, " "));
  if (!queue.record().empty()) {
    remedy = fmt::format("`gpuherd retry --cluster RECORD {}` runs that again", join(ids, " "));
  } else if (!queue.reports({{failed[0].first, failed[0].first}}).empty()) {
    // Else it has left the history.
    remedy = fmt::format("`gpuherd retry {}` runs that again, and {}", join(ids, " "), remedy);
  }
  tell(fmt::format("{} of that name did not succeed, and still {}; {}",
                   counted(count_jobs(failed), "earlier job"),
                   count_jobs(failed) == 1 ? "counts" : "count", remedy));
}

WaitResult wait_or_cancel(Queue& queue, const JobRanges& jobs, Interrupts& interrupts,
                          WaitOptions options) {
  ProgressLine line(!options.attach && !options.on_progress);
  options.on_progress = [&line, also = options.on_progress](const Progress& progress) {
    if (also) also(progress);
    line.show(progress);
  };
  options.interrupt = interrupts.fd();
  try {
    if (const std::optional<Tally> tally = queue.wait(jobs, options)) return {tally};
  } catch (const Refusal&) {
    queue.cancel(jobs);
    throw;
  }
  const int signal = interrupts.take();
  queue.cancel(jobs);
  if (options.attach && is_terminal(stderr))
    tell(fmt::format("cancelling job {}", options.attach->value));
  return {queue.wait(jobs, options), signal};
}

int report_outcome(Queue& queue, const JobRanges& jobs, const Tally& tally, bool json) {
  if (json) {
    print_jobs_json(queue, jobs);
  } else {
    Summary summary(tally.total());
    queue.for_each_job(jobs, [&](const JobReport& job) { summary.add(job); });
    print(summary.text());
  }
  return tally[JobState::succeeded] == tally.total() ? 0 : kExitJobFailed;
}

void print_queued(Queue& queue, const JobRanges& jobs, bool json) {
  if (json) return print_jobs_json(queue, jobs);
  for (const JobRange& range : jobs) {
    for (JobId job = range.first; job <= range.last; ++job) print(std::to_string(job.value) + '\n');
  }
}

void report_change(Queue& queue, const JobRanges& jobs, const char* verb, bool json) {
  if (json) return print_jobs_json(queue, jobs);
  print(fmt::format("{} {}\n", verb, counted(count_jobs(jobs), "job")));
}

}  // namespace gpuherd
