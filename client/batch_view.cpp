#include "gpuherd/client/batch_view.hpp"

#include <fcntl.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {
namespace {

using std::chrono::seconds;

constexpr std::string_view kResumeAdvice = "`gpuherd cluster --resume` runs it";

RecordFolder find_record(const std::string& given) {
  std::string path = path_under(current_folder(), given);
  if (!file_exists(path + "/.") && file_exists(path + ".run/.")) path += ".run";
  const RecordFolder folder{path};
  if (file_exists(folder.pulse())) return folder;
  if (errno == EACCES) fail_errno("cannot read the record in {}", given);
  if (file_exists(folder.outcomes()))
    fail(
        "the batch in {} is just starting, or was run by gpuherd 0.1, which leaves only "
        "outcomes.tsv; a run with --resume adds the rest",
        given);
  fail(
      "no batch has a record in {}; it is made when `gpuherd cluster` starts, as FILE.run unless "
      "--record names another",
      given);
}

}  // namespace

BatchView::BatchView(const std::string& path) : folder_(find_record(path)) {
  refresh();
}

BatchPulse BatchView::read_pulse() const {
  return decode<BatchPulse>(read_file(folder_.pulse(), kMaxMessageBytes));
}

BatchPulse BatchView::read_pulse_and_judge() const {
  constexpr seconds kLongestSilence{30};
  constexpr seconds kMostClockError{900};
  BatchPulse pulse = read_pulse();
  const bool is_known_dead = pulse_.has_ended && pulse.written_at == pulse_.written_at;
  pulse.has_ended = pulse.has_ended || is_known_dead;
  const std::chrono::microseconds silence(microseconds_now() - pulse.written_at);
  const bool seems_gone =
      pulse.host == host_name() && kill(pulse.head.pid, 0) != 0 && errno == ESRCH;
  if (pulse.has_ended || silence < (seems_gone ? seconds(2) : kLongestSilence)) return pulse;

  // It is enough that rank 0's clock is behind for it to seem silent.
  if (silence < kMostClockError) std::this_thread::sleep_for(seconds(2));
  BatchPulse later = read_pulse();
  later.has_ended = later.has_ended || later.written_at == pulse.written_at;
  return later;
}

void BatchView::read_record() {
  BatchPulse pulse = read_pulse_and_judge();
  if (pulse.run != pulse_.run) std::tie(jobs_, news_read_) = std::pair(BatchJobs(), 0);
  pulse_ = std::move(pulse);
  unfinished_.clear();
  for (JobReport& job : pulse_.unfinished) unfinished_[job.id] = std::move(job);
  if (news_read_ < pulse_.news_bytes) read_news();
}

// Rank 0 replaces its files, and over NFS one that is replaced while it is read is gone.
void BatchView::refresh() try {
  constexpr int kMostTries = 30;
  for (int tries = 1;; ++tries) {
    try {
      return read_record();
    } catch (const DecodeError&) {
      throw;
    } catch (const Error&) {
      if (tries == kMostTries) throw;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
} catch (const DecodeError& error) {
  fail("the record in {} is damaged: {}", folder_.path, error.what());
} catch (const std::out_of_range&) {
  fail("the record in {} is damaged: it tells of a job that it does not have", folder_.path);
}

void BatchView::read_news() {
  // Over NFS, only a file that is opened anew shows what another host has added.
  const std::string path = folder_.news(pulse_.run);
  const Fd file = open_file(path, O_RDONLY);
  const auto size = std::min<std::uint64_t>(pulse_.news_bytes, inspect(file.get()).st_size);
  const std::string bytes =
      read_text_at(file.get(), size - std::min(size, news_read_), news_read_, path);
  std::uint32_t length = 0;
  for (std::string_view rest = bytes; rest.size() >= sizeof length;
       rest.remove_prefix(sizeof length + length)) {
    std::memcpy(&length, rest.data(), sizeof length);
    if (rest.size() - sizeof length < length) break;
    std::visit(Overloaded{[&](RequestAnswered&& answer) {
                            answers_[answer.request] = std::move(answer.reply);
                          },
                          [&](auto&& news) { jobs_.apply(std::forward<decltype(news)>(news)); }},
               decode<BatchNews>(rest.substr(sizeof length, length)));
    news_read_ += sizeof length + length;
  }
}

const Reply* BatchView::answer_to(const std::string& request) const {
  const auto answer = answers_.find(request);
  return answer != answers_.end() ? &answer->second : nullptr;
}

JobState BatchView::state_of(JobId job) const {
  const JobState state = jobs_.state(job).state;
  return state == JobState::running && has_ended() ? JobState::lost : state;
}

Tally BatchView::tally_of(const JobRanges& jobs) const {
  Tally tally;
  for (const JobRange& range : jobs_.existing(jobs)) {
    for (JobId job = range.first; job <= range.last; ++job) ++tally[state_of(job)];
  }
  return tally;
}

JobReport BatchView::report(JobId job) const {
  JobReport report = jobs_.report(job);
  if (is_finished(report.state)) return report;

  if (const auto found = unfinished_.find(job); found != unfinished_.end()) {
    const JobReport& live = found->second;
    std::tie(report.reason, report.devices, report.shares, report.rows, report.peak_memory,
             report.warnings) = std::tie(live.reason, live.devices, live.shares, live.rows,
                                         live.peak_memory, live.warnings);
    if (!has_ended())
      std::tie(report.place, report.expected_start) = std::tie(live.place, live.expected_start);
  } else if (report.state == JobState::queued) {
    report.reason = jobs_.spec(job).has_dependencies() ? "waits for other jobs, or for its turn"
                                                       : "waits for its turn";
    if (report.held) report.reason = "held until `gpuherd release`";
  }
  if (!has_ended()) return report;

  const bool ran = std::exchange(report.state, state_of(job)) == JobState::running;
  if (ran) report.finished_at = pulse_.written_at;
  report.reason = fmt::format("the batch ended {}; {}", ran ? "while it ran" : "before its turn",
                              kResumeAdvice);
  return report;
}

JobRanges BatchView::select(const Select& request) {
  if (request.scope == Select::Scope::earlier_failures) return earlier_failures(request);
  JobRanges found;
  for (const std::string& name : request.names)
    std::ranges::copy(jobs_.select(name), std::back_inserter(found));
  for (JobId job{1}; request.names.empty() && job < jobs_.next_id(); ++job) {
    const JobState state = state_of(job);
    // To wait for a batch is to ask how all of it went.
    bool is_chosen =
        request.scope == Select::Scope::all || request.scope == Select::Scope::awaitable;
    if (request.scope == Select::Scope::unfinished) is_chosen = !is_finished(state);
    if (request.scope == Select::Scope::failed ||
        request.scope == Select::Scope::failed_in_background)
      is_chosen = state == JobState::failed || state == JobState::lost;
    if (is_chosen) found.push_back({job, job});
  }
  return merge_ranges(std::move(found));
}

JobRanges BatchView::earlier_failures(const Select& request) {
  JobRanges found;
  for (const std::string& name : request.names) {
    const JobRanges jobs = parse_range(name) ? JobRanges() : jobs_.select(name);
    if (jobs.empty()) continue;
    const JobId latest = jobs_.group_of(jobs.back().last).submission;
    for (const JobRange& range : without(jobs, {{latest, jobs_.next_id()}})) {
      for (JobId job = range.first; job <= range.last; ++job) {
        if (state_of(job) > JobState::succeeded) found.push_back({job, job});
      }
    }
  }
  return merge_ranges(std::move(found));
}

JobPage BatchView::page(const GetJobs& request) const {
  JobPage page;
  for (JobRange range : jobs_.existing(request.jobs)) {
    for (; range.first <= range.last && page.jobs.size() < kPageJobs; ++range.first) {
      const JobReport& job = page.jobs.emplace_back(report(range.first));
      if (!request.with_details) continue;
      JobDetails& details = page.details.emplace_back(JobDetails{
          jobs_.spec(job.id), jobs_.group_of(job.id).terms, jobs_.ended_attempts(job.id)});
      if (jobs_.state(job.id).state == JobState::running)
        details.attempts.push_back(latest_attempt(job));
    }
    if (range.first <= range.last) page.remaining.push_back(range);
  }
  return page;
}

GroupStatus BatchView::group_status(const std::string& name, JobRange jobs,
                                    std::uint64_t most_listed) const {
  GroupStatus status{jobs, name};
  for (JobId job = jobs.first; job <= jobs.last; ++job) {
    const JobState state = state_of(job);
    const std::uint64_t before = status.tally[state]++;
    const bool is_example = state != JobState::succeeded &&
                            before < (state == JobState::running ? kMostRunningShown : 1);
    const bool has_hook_warning = job == jobs.last && !jobs_.state(job).warnings.empty();
    if (jobs.size() <= most_listed || is_example || has_hook_warning)
      status.examples.push_back(report(job));
  }
  return status;
}

Overview BatchView::overview(const GetOverview& request) const {
  const JobRanges jobs =
      jobs_.existing(request.jobs.empty() ? JobRanges{{{1}, jobs_.next_id()}} : request.jobs);
  Overview overview{.devices = pulse_.devices, .tally = tally_of(jobs)};
  if (has_ended()) {
    for (DeviceStatus& status : overview.devices)
      status = {.device = status.device, .host = status.host};
    overview.problems.emplace_back(jobs_.tally().unfinished() > 0
                                       ? "the batch was ended before its jobs were done"
                                       : "the batch has ended");
  }
  if (request.most_groups == 0) return overview;

  for (const JobRange& range : jobs) {
    for (JobId first = range.first; first <= range.last;) {
      const BatchJobs::Group& group = jobs_.group_of(first);
      const JobId last = std::min(group.jobs.last, range.last);
      overview.groups.push_back(group_status(
          group.name, {first, last}, request.jobs.empty() ? kSmallGroup : kSmallNamedGroup));
      first = {last.value + 1};
    }
  }
  std::ranges::stable_sort(overview.groups, {}, [](const GroupStatus& group) {
    const Tally& tally = group.tally;
    return std::tuple(tally[JobState::running] == 0,
                      tally[JobState::failed] + tally[JobState::lost] == 0,
                      tally.unfinished() == 0);
  });
  overview.groups.resize(std::min<std::size_t>(overview.groups.size(), request.most_groups));
  std::ranges::sort(overview.groups, {}, &GroupStatus::jobs);
  return overview;
}

Progress BatchView::progress(const JobRanges& jobs) const {
  Progress progress{tally_of(jobs)};
  for (const auto& [job, live] : unfinished_) {
    if (progress.tally[JobState::running] > 0 || !progress.obstacle.empty()) break;
    if (any_contains(jobs, job))
      progress.obstacle = fmt::format("job {}: {}", job.value, live.reason);
  }
  return progress;
}

}  // namespace gpuherd
