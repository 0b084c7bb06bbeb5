#include "gpuherd/dispatcher/server/reports.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kPageJobs = 2000;
constexpr std::uint64_t kMostGroups = 1000;
constexpr std::uint64_t kMostRunningShown = 64;

// Many jobs go by the name of their interpreter, so its first argument counts too.
std::string kind_of(const JobSpec& job) {
  std::vector<std::string> words = split(describe(job), ' ');
  words.resize(2);
  return join(words, " ");
}

void add_turns(std::vector<JobReport>& jobs, const std::map<JobId, JobQueue::Turn>& turns) {
  for (JobReport& job : jobs) {
    const auto turn = turns.find(job.id);
    if (turn == turns.end()) continue;
    job.place = turn->second.place;
    job.expected_start = turn->second.expected_start;
  }
}

}  // namespace

std::optional<Seconds> Reports::usual_time(const Store::Group& group, JobId job) const try {
  constexpr std::uint64_t kLatest = 9;
  std::vector<std::uint64_t> times = store_.latest_run_times(group.jobs, kLatest);
  if (times.empty()) {
    const std::string kind = kind_of(store_.spec(job));
    // Only among those that have had a success, since the latest may all be waiting.
    for (const Store::Group& other : store_.latest_successful_groups(group.name, kLatest)) {
      const std::vector<JobId> example = store_.jobs_in(JobState::succeeded, other.jobs, 1);
      if (example.empty() || kind_of(store_.spec(example[0])) != kind) continue;
      std::ranges::copy(store_.latest_run_times(other.jobs, kLatest), std::back_inserter(times));
    }
  }
  if (times.empty()) return std::nullopt;
  std::ranges::sort(times);
  return std::chrono::microseconds(times[times.size() / 2]);
} catch (const Error&) {
  return std::nullopt;  // A damaged job says so itself.
}

Reports::Turns Reports::forecast() const {
  if (queue_.next_in_line().empty()) return {};
  std::map<JobId, std::optional<Seconds>> by_group;
  const auto usual = [&](JobId job) -> std::optional<Seconds> {
    for (const Store::Group& group : store_.groups_within({job, job}, 1)) {
      const auto [known, is_new] = by_group.try_emplace(group.jobs.first);
      if (is_new) known->second = usual_time(group, job);
      return known->second;
    }
    return std::nullopt;
  };
  return queue_.forecast(store_.jobs_in(JobState::running, kAllJobs), usual, microseconds_now());
}

JobDetails Reports::details_of(JobId job) const {
  JobDetails details{.attempts = store_.attempts(job)};
  for (Store::Sweep& sweep : store_.sweeps_within({job, job}))
    details.sweep = std::move(sweep.terms);
  try {
    details.spec = store_.spec(job);
  } catch (const Error&) {
    details.spec = {};
  }
  return details;
}

JobReport Reports::complete(JobReport report) const {
  try {
    const JobSpec spec = store_.spec(report.id);
    const auto* command = std::get_if<CommandWork>(&spec.work);
    if (command != nullptr) report.log = setup_.folder.log_of(report.id);
    describe_in(report, spec);
  } catch (const Error&) {
    report.description.clear();  // A queued job gives the damage as its reason.
  }
  if (is_finished(report.state)) return report;
  if (auto shares = queue_.shares_of(report.id)) {
    report.shares = std::move(*shares);
    report.devices.clear();
    for (const Share& share : report.shares) report.devices.push_back(share.device);
  }
  report.suspended = queue_.is_suspended(report.id);
  report.why_not_suspended = queue_.why_not_suspended(report.id);
  std::string why = queue_.why_waiting(report.id);
  if (!report.reason.empty() && report.state == JobState::running) why = report.reason;
  if (!report.reason.empty() && report.state == JobState::queued)
    why += fmt::format(" (attempt {}: {})", report.attempts, report.reason);
  report.reason = std::move(why);
  return report;
}

JobPage Reports::page(JobRanges jobs, bool with_details) const {
  const std::uint64_t most = with_details ? kPageJobs / 10 : kPageJobs;
  JobPage page;
  std::size_t result_bytes = 0;
  auto range = jobs.begin();
  for (; range != jobs.end(); ++range) {
    for (const StoredJob& job : ledger_.jobs(*range, most - page.jobs.size())) {
      result_bytes += page.jobs.emplace_back(complete(job.report())).result.size();
    }
    if (page.jobs.size() < most && result_bytes < kResultBytesAtOnce) continue;
    range->first = {page.jobs.back().id.value + 1};
    break;
  }
  page.remaining.assign(range, jobs.end());
  for (std::size_t i = 0; with_details && i < page.jobs.size(); ++i)
    page.details.push_back(details_of(page.jobs[i].id));
  if (std::ranges::count(page.jobs, JobState::queued, &JobReport::state) == 0) return page;
  const JobRange span{page.jobs.front().id, page.jobs.back().id};
  if (std::ranges::any_of(queue_.next_in_line(), [&](JobId job) { return span.contains(job); }))
    add_turns(page.jobs, forecast());
  return page;
}

DeviceStatus Reports::device_status(DeviceIndex device) const {
  const WorkerTrack& worker = queue_.placement().kernels().worker(device);
  DeviceStatus status{
      setup_.devices[device], workers_.pid_of(device),
      pauses_.is_paused(device) ||
          std::ranges::count(queue_.placement().grants().standing().paused, device) > 0,
      worker.set_aside_reason()};
  for (const auto& [job, command] : commands_.running()) {
    if (std::ranges::count(command.devices, device) > 0 && !queue_.is_suspended(job))
      status.jobs.push_back(job);
  }
  for (const auto& [id, process] : commands_.warm_processes())
    status.warm_processes +=
        static_cast<std::uint32_t>(std::ranges::count(process.devices, device));
  for (const SentTile& sent : worker.tiles()) {
    const JobId job = queue_.job_of(sent.job);
    if (job != JobId{} && std::ranges::count(status.jobs, job) == 0) status.jobs.push_back(job);
    status.has_library_jobs |= job == JobId{} && !sent.is_warm_up() && !sent.abandoned;
  }
  status.has_library_jobs |= worker.lease().has_value();
  status.reserved_bytes = queue_.placement().commands().booking(device).reserved_bytes();
  status.has_other_queues =
      std::ranges::count(queue_.placement().grants().standing().held_by_others, device) > 0;
  monitor_.describe(device, status);
  return status;
}

GroupStatus Reports::group_status(const Store::Group& group, const Tally& tally,
                                  std::uint64_t most_listed, const Turns& turns) const {
  GroupStatus status{group.jobs, group.name, tally};
  if (group.jobs.size() <= most_listed) {
    for (const JobId job : store_.ids_within(group.jobs, most_listed)) {
      // Nobody shows them here, and they may be large.
      status.examples.emplace_back(complete(ledger_.job(job).report())).result = std::string();
    }
    add_turns(status.examples, turns);
    return status;
  }
  const auto next = std::min_element(
      turns.lower_bound(group.jobs.first), turns.upper_bound(group.jobs.last),
      [](const auto& one, const auto& other) { return one.second.place < other.second.place; });
  for (const JobState state : kJobStates) {
    if (tally[state] == 0 || state == JobState::succeeded) continue;
    const bool is_in_line = state == JobState::queued && next != turns.upper_bound(group.jobs.last);
    for (const JobId job : is_in_line
                               ? std::vector{next->first}
                               : store_.jobs_in(state, group.jobs,
                                                state == JobState::running ? kMostRunningShown : 1))
      status.examples.push_back(complete(ledger_.job(job).report()));
  }
  // That is where the failure of a sweep's `on_end` is noted.
  for (const StoredJob& last : ledger_.jobs({group.jobs.last, group.jobs.last}, 1)) {
    if (!last.hook_warning.empty() &&
        std::ranges::count(status.examples, last.id, &JobReport::id) == 0)
      status.examples.push_back(complete(last.report()));
  }
  add_turns(status.examples, turns);
  return status;
}

std::vector<GroupStatus> Reports::current_groups(std::uint64_t most, const Turns& turns) const {
  std::map<JobId, Store::Group> chosen;
  const auto add = [&](const std::vector<Store::Group>& groups, std::uint64_t limit) {
    for (const Store::Group& group : groups) {
      if (chosen.size() < limit) chosen.emplace(group.jobs.first, group);
    }
  };
  add(store_.groups_in(JobState::running, kMostGroups), kMostGroups);
  std::vector<JobId> in_line(turns.size());
  for (const auto& [job, turn] : turns) in_line[turn.place - 1] = job;
  for (auto job = in_line.begin(); job != in_line.end() && chosen.size() < most - (most / 4); ++job)
    add(store_.groups_within({*job, *job}, 1), most);
  add(store_.groups_in(JobState::queued, most), most - (most / 4));
  // However many successes have come since.
  for (const JobState state : {JobState::failed, JobState::lost})
    add(store_.latest_groups_in(state, most / 8), most);
  add(store_.latest_groups(most), most);
  std::vector<GroupStatus> groups;
  groups.reserve(chosen.size());
  for (const auto& [first, group] : chosen)
    groups.push_back(group_status(group, store_.tally(group), kSmallGroup, turns));
  return groups;
}

Overview Reports::overview(const GetOverview& request) const {
  const std::uint64_t most = std::min<std::uint64_t>(request.most_groups, kMostGroups);
  Overview overview{.paused = pauses_.is_queue_paused()};
  for (DeviceIndex device = 0; device < setup_.devices.size(); ++device) {
    overview.devices.push_back(device_status(device));
  }
  if (!ledger_.problem().empty())
    overview.problems.push_back("nothing starts for now: " + ledger_.problem());
  if (const std::string& shortage = queue_.hold(HoldChanged::Cause::shortage); !shortage.empty())
    overview.problems.push_back("commands are on hold: " + shortage);
  if (const GrantBook& grants = queue_.placement().grants(); !grants.is_up())
    overview.problems.push_back(grants.standing().reason);
  for (const auto& [occupation, explanation] : queue_.occupations())
    overview.problems.push_back(explanation);
  const Turns turns = most > 0 ? forecast() : Turns();
  if (request.jobs.empty()) {
    overview.tally = ledger_.is_clean() ? store_.tally() : ledger_.tally(kAllJobs);
    if (most > 0) overview.groups = current_groups(most, turns);
  }
  for (const JobRange& range : request.jobs) {
    overview.tally += ledger_.tally(range);
    for (Store::Group& group : store_.groups_within(range, most - overview.groups.size())) {
      group.jobs = {std::max(group.jobs.first, range.first), std::min(group.jobs.last, range.last)};
      overview.groups.push_back(
          group_status(group, ledger_.tally(group.jobs), kSmallNamedGroup, turns));
    }
  }
  return overview;
}

Progress Reports::progress(const JobRanges& jobs, const Tally& tally) const {
  Progress progress{tally};
  bool moving = false;
  for (const JobId job : store_.jobs_in(JobState::running, kAllJobs, kMostGroups)) {
    if (!any_contains(jobs, job)) continue;
    const JobReport report = complete(ledger_.job(job).report());
    moving = moving || report.reason.empty();
    progress.obstacle = report.reason;
    progress.thousandths_running += static_cast<std::uint64_t>(1000 * report.part_done());
  }
  for (auto range = jobs.begin(); progress.obstacle.empty() && !moving && range != jobs.end();
       ++range) {
    for (const JobId job : store_.jobs_in(JobState::queued, *range, 1)) {
      progress.obstacle =
          fmt::format("job {}: {}", job.value, complete(ledger_.job(job).report()).reason);
    }
  }
  if (moving) progress.obstacle.clear();
  return progress;
}

}  // namespace gpuherd
