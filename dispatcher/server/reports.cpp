#include "gpuherd/dispatcher/server/reports.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kPageJobs = 2000;
constexpr std::uint64_t kMostGroups = 1000;
constexpr std::uint64_t kMostRunningShown = 64;
// A larger group is folded: sooner in the general view than when it is asked for by name.
constexpr std::uint64_t kSmallGroup = 4;
constexpr std::uint64_t kSmallNamedGroup = 50;

}  // namespace

std::string Reports::description_of(JobId job) const {
  try {
    return shortened(describe(store_.spec(job)), kLongestDescription);
  } catch (const Error&) {
    return "";  // A queued job gives the damage as its reason.
  }
}

JobReport Reports::complete(JobReport report) const {
  report.description = description_of(report.id);
  if (is_finished(report.state)) return report;
  if (auto shares = queue_.shares_of(report.id)) {
    report.shares = std::move(*shares);
    report.devices.clear();
    for (const Share& share : report.shares) report.devices.push_back(share.device);
  }
  std::string why = queue_.why_waiting(report.id);
  if (!report.reason.empty())
    why += fmt::format(" (attempt {}: {})", report.attempts, report.reason);
  report.reason = std::move(why);
  return report;
}

JobPage Reports::page(JobRanges jobs) const {
  JobPage page;
  std::size_t result_bytes = 0;
  auto range = jobs.begin();
  for (; range != jobs.end(); ++range) {
    for (const StoredJob& job : ledger_.jobs(*range, kPageJobs - page.jobs.size())) {
      result_bytes += page.jobs.emplace_back(complete(job.report())).result.size();
    }
    if (page.jobs.size() < kPageJobs && result_bytes < kResultBytesAtOnce) continue;
    range->first = {page.jobs.back().id.value + 1};
    break;
  }
  page.remaining.assign(range, jobs.end());
  return page;
}

DeviceStatus Reports::device_status(DeviceIndex device) const {
  const WorkerTrack& worker = queue_.placement().kernels().worker(device);
  DeviceStatus status{setup_.devices[device], workers_.pid_of(device), pauses_.is_paused(device),
                      worker.set_aside_reason()};
  for (const auto& [job, command] : commands_.running()) {
    if (std::ranges::count(command.devices, device) > 0) status.jobs.push_back(job);
  }
  for (const auto& [id, process] : commands_.warm_processes())
    status.warm_processes +=
        static_cast<std::uint32_t>(std::ranges::count(process.devices, device));
  for (const SentTile& sent : worker.tiles()) {
    const JobId job = queue_.job_of(sent.job);
    if (job != JobId{} && std::ranges::count(status.jobs, job) == 0) status.jobs.push_back(job);
  }
  status.reserved_bytes = queue_.placement().commands().booking(device).reserved_bytes();
  monitor_.describe(device, status);
  return status;
}

GroupStatus Reports::group_status(const Store::Group& group, const Tally& tally,
                                  std::uint64_t most_listed) const {
  GroupStatus status{group.jobs, group.name, tally};
  if (group.jobs.size() <= most_listed) {
    for (const JobId job : store_.ids_within(group.jobs, most_listed)) {
      // Nobody shows them here, and they may be large.
      status.examples.emplace_back(complete(ledger_.job(job).report())).result = std::string();
    }
    return status;
  }
  for (const JobState state : kJobStates) {
    if (tally[state] == 0 || state == JobState::succeeded) continue;
    for (const JobId job :
         store_.jobs_in(state, group.jobs, state == JobState::running ? kMostRunningShown : 1)) {
      status.examples.push_back(complete(ledger_.job(job).report()));
    }
  }
  return status;
}

std::vector<GroupStatus> Reports::current_groups(std::uint64_t most) const {
  std::map<JobId, Store::Group> chosen;
  const auto add = [&](const std::vector<Store::Group>& groups, std::uint64_t limit) {
    for (const Store::Group& group : groups) {
      if (chosen.size() < limit) chosen.emplace(group.jobs.first, group);
    }
  };
  add(store_.groups_in(JobState::running, kMostGroups), kMostGroups);
  add(store_.groups_in(JobState::queued, most), most - (most / 4));
  // However many successes have come since.
  for (const JobState state : {JobState::failed, JobState::lost})
    add(store_.latest_groups_in(state, most / 8), most);
  add(store_.latest_groups(most), most);
  std::vector<GroupStatus> groups;
  groups.reserve(chosen.size());
  for (const auto& [first, group] : chosen)
    groups.push_back(group_status(group, store_.tally(group), kSmallGroup));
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
  for (const auto& [occupation, explanation] : queue_.occupations())
    overview.problems.push_back(explanation);
  if (request.jobs.empty()) {
    overview.tally = ledger_.is_clean() ? store_.tally() : ledger_.tally(kAllJobs);
    if (most > 0) overview.groups = current_groups(most);
  }
  for (const JobRange& range : request.jobs) {
    overview.tally += ledger_.tally(range);
    for (Store::Group& group : store_.groups_within(range, most - overview.groups.size())) {
      group.jobs = {std::max(group.jobs.first, range.first), std::min(group.jobs.last, range.last)};
      overview.groups.push_back(group_status(group, ledger_.tally(group.jobs), kSmallNamedGroup));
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
