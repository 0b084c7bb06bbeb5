#include "gpuherd/dispatcher/server/reports.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/result_lines.hpp"
#include "gpuherd/model/scheduling/matching.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kMostGroups = 1000;

// Many jobs go by the name of their interpreter, so its first argument counts too.
std::string kind_of(const JobSpec& job) {
  std::vector<std::string> words = split(describe(job), ' ');
  words.resize(2);
  return join(words, " ");
}

void add_turns(std::vector<JobReport>& jobs, const Turns& turns) {
  for (JobReport& job : jobs) {
    const auto turn = turns.find(job.id);
    if (turn == turns.end()) continue;
    job.place = turn->second.place;
    job.expected_start = turn->second.expected_start;
  }
}

// Two of its like would fit in time and in memory.
bool leaves_card_idle(const JobReport& job, const CommandWork& work, const Scheduler& scheduler) {
  if (work.memory || work.has_auto_memory() || work.gives_way || job.devices.size() != 1 ||
      !job.peak_memory || !job.footprint || job.footprint->load_percent >= 50)
    return false;
  for (const auto& [id, node] : scheduler.nodes()) {
    if (id == kLocalNode ? !job.host.empty() : job.host != node.spec().name) continue;
    for (const DeviceIndex device : devices_with_ids(node.spec().devices, job.devices))
      return !node.booking(device).is_exclusive() &&
             *job.peak_memory < node.booking(device).memory_bytes() / 3;
  }
  return false;
}

}  // namespace

std::optional<Seconds> Reports::usual_time(const JobGroupRow& group, JobId job) const try {
  constexpr std::uint64_t kLatest = 9;
  std::vector<std::uint64_t> times = store_.jobs().latest_run_times(group.jobs, kLatest);
  if (times.empty()) {
    const std::string kind = kind_of(store_.spec(job));
    // Only among those that have had a success, since the latest may all be waiting.
    for (const JobGroupRow& other : store_.groups().latest_successful(group.name, kLatest)) {
      const std::vector<JobId> example = store_.jobs().in_state(JobState::succeeded, other.jobs, 1);
      if (example.empty() || kind_of(store_.spec(example[0])) != kind) continue;
      std::ranges::copy(store_.jobs().latest_run_times(other.jobs, kLatest),
                        std::back_inserter(times));
    }
  }
  if (times.empty()) return std::nullopt;
  std::ranges::sort(times);
  return std::chrono::microseconds(times[times.size() / 2]);
} catch (const Error&) {
  return std::nullopt;  // A damaged job says so itself.
}

Turns Reports::forecast() const {
  if (next_in_line(queue_).empty()) return {};
  std::map<JobId, std::optional<Seconds>> by_group;
  const auto usual = [&](JobId job) -> std::optional<Seconds> {
    for (const JobGroupRow& group : store_.groups().within({job, job}, 1)) {
      const auto [known, is_new] = by_group.try_emplace(group.jobs.first);
      if (is_new) known->second = usual_time(group, job);
      return known->second;
    }
    return std::nullopt;
  };
  return forecast_turns(queue_, usual, microseconds_now());
}

JobDetails Reports::details_of(JobId job) const {
  JobDetails details{.attempts = store_.jobs().attempts(job)};
  for (SweepRow& sweep : store_.groups().sweeps_within({job, job}))
    details.sweep = std::move(sweep.terms);
  try {
    details.spec = with_pins(store_.spec(job), store_.submission_of(job)->pins);
  } catch (const Error&) {
    details.spec = {};
  }
  return details;
}

JobReport Reports::complete(JobReport report) const {
  try {
    const JobSpec spec = store_.spec(report.id);
    const auto* command = std::get_if<CommandWork>(&spec.work);
    if (command != nullptr) {
      report.log = log_of_(report.id);
      report.result_file = result_file_beside(report.log);
    }
    if (command == nullptr || !command->on_behalf_of) report.inputs.clear();
    report.leaves_card_idle =
        command != nullptr && leaves_card_idle(report, *command, queue_.scheduler());
    describe_in(report, spec);
  } catch (const Error&) {
    report.description.clear();  // A queued job gives the damage as its reason.
  }
  const QueuedJob* job = queue_.jobs().find(report.id);
  if (is_finished(report.state) || job == nullptr) return report;
  if (auto shares = agent_.kernels().shares_of(job->work)) {
    report.shares = std::move(*shares);
    report.devices.clear();
    for (const Share& share : report.shares) report.devices.push_back(share.device);
  }
  const Allocation* allocation = queue_.scheduler().find(job->work);
  report.suspended = allocation != nullptr && allocation->is_suspended;
  if (allocation != nullptr) report.load_percent = allocation->load_percent;
  report.why_not_suspended = queue_.suspensions().why_not_suspended(*job);
  std::string why = why_waiting(queue_, report.id);
  if (!report.reason.empty() && report.state == JobState::running)
    why = report.suspended && !job->is<phase::Ending>()
              ? fmt::format("{} (it {})", why, report.reason)
              : report.reason;
  if (!report.reason.empty() && report.state == JobState::queued)
    why += fmt::format(" (attempt {}: {})", report.attempts, report.reason);
  report.reason = std::move(why);
  hosts_.runner().describe(job->work, report);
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
  if (std::ranges::any_of(next_in_line(queue_), [&](JobId job) { return span.contains(job); }))
    add_turns(page.jobs, forecast());
  return page;
}

DeviceStatus Reports::device_status(const Node& node, DeviceIndex device) const {
  const auto job_of = [this](WorkId work) {
    const QueuedJob* job = queue_.jobs().find(work);
    return job != nullptr ? job->id : JobId{};
  };
  const bool is_local = node.id() == kLocalNode;
  DeviceStatus status =
      is_local ? agent_.status_of(device, job_of) : DeviceStatus{.host = node.spec().name};
  const DeviceState& state = node.device(device);
  status.device = node.spec().devices[device];
  status.paused = status.paused || node.paused()[device];
  status.set_aside = state.why_set_aside();
  status.has_mps = state.has_mps;
  status.reserved_bytes = state.booking.claimed_bytes();
  for (const AllocationId holder : state.holders) {
    if (job_of(holder) != JobId{}) status.jobs.push_back(job_of(holder));
    if (node.at(holder).warm_until) ++status.warm_processes;
  }
  std::ranges::sort(status.jobs);
  hosts_.describe(node.id(), status);
  return status;
}

GroupStatus Reports::group_status(const JobGroupRow& group, const Tally& tally,
                                  std::uint64_t most_listed, const Turns& turns) const {
  GroupStatus status{group.jobs, group.name, tally};
  if (group.jobs.size() <= most_listed) {
    for (const JobId job : store_.jobs().ids_within(group.jobs, most_listed)) {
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
    for (const JobId job :
         is_in_line ? std::vector{next->first}
                    : store_.jobs().in_state(state, group.jobs,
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
  std::map<JobId, JobGroupRow> chosen;
  const auto add = [&](const std::vector<JobGroupRow>& groups, std::uint64_t limit) {
    for (const JobGroupRow& group : groups) {
      if (chosen.size() < limit) chosen.emplace(group.jobs.first, group);
    }
  };
  add(store_.groups().in_state(JobState::running, kMostGroups), kMostGroups);
  std::vector<JobId> in_line(turns.size());
  for (const auto& [job, turn] : turns) in_line[turn.place - 1] = job;
  for (auto job = in_line.begin(); job != in_line.end() && chosen.size() < most - (most / 4); ++job)
    add(store_.groups().within({*job, *job}, 1), most);
  add(store_.groups().in_state(JobState::queued, most), most - (most / 4));
  // However many successes have come since.
  for (const JobState state : {JobState::failed, JobState::lost})
    add(store_.groups().latest_in_state(state, most / 8), most);
  add(store_.groups().latest(most), most);
  std::vector<GroupStatus> groups;
  groups.reserve(chosen.size());
  for (const auto& [first, group] : chosen)
    groups.push_back(group_status(group, store_.groups().tally(group), kSmallGroup, turns));
  return groups;
}

Overview Reports::overview(const GetOverview& request) const {
  const std::uint64_t most = std::min<std::uint64_t>(request.most_groups, kMostGroups);
  const NodeSpec& own = queue_.scheduler().node(kLocalNode).spec();
  Overview overview{.paused = pauses_.is_queue_paused(),
                    .hosts = hosts_.statuses(),
                    .cpus = static_cast<std::uint32_t>(own.cpus.size()),
                    .ram = own.ram,
                    .jobs_per_device = own.jobs_per_device};
  for (const HostStatus& host : overview.hosts) {
    if (host.state == HostStatus::State::unreachable)
      overview.problems.push_back(fmt::format("{} is unreachable: {}", host.name, host.reason));
  }
  for (const auto& [id, node] : queue_.scheduler().nodes()) {
    if (node.spec().pattern_for > 0) continue;
    for (DeviceIndex device = 0; device < node.device_count(); ++device)
      overview.devices.push_back(device_status(node, device));
  }
  // Hosts that are added together get their nodes in any order.
  std::ranges::stable_sort(overview.devices, {}, &DeviceStatus::host);
  if (!ledger_.problem().empty())
    overview.problems.push_back("nothing starts for now: " + ledger_.problem());
  std::ranges::move(agent_.problems(), std::back_inserter(overview.problems));
  const Turns turns = most > 0 ? forecast() : Turns();
  if (request.jobs.empty()) {
    overview.tally = ledger_.is_clean() ? store_.groups().tally() : ledger_.tally(kAllJobs);
    if (most > 0) overview.groups = current_groups(most, turns);
  }
  for (const JobRange& range : request.jobs) {
    overview.tally += ledger_.tally(range);
    for (JobGroupRow& group : store_.groups().within(range, most - overview.groups.size())) {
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
  for (const JobId job : store_.jobs().in_state(JobState::running, kAllJobs, kMostGroups)) {
    if (!any_contains(jobs, job)) continue;
    const JobReport report = complete(ledger_.job(job).report());
    moving = moving || report.reason.empty();
    progress.obstacle = report.reason;
    progress.thousandths_running += static_cast<std::uint64_t>(1000 * report.part_done());
  }
  for (auto range = jobs.begin(); progress.obstacle.empty() && !moving && range != jobs.end();
       ++range) {
    for (const JobId job : store_.jobs().in_state(JobState::queued, *range, 1)) {
      progress.obstacle =
          fmt::format("job {}: {}", job.value, complete(ledger_.job(job).report()).reason);
    }
  }
  if (moving) progress.obstacle.clear();
  return progress;
}

}  // namespace gpuherd
