#include "gpuherd/dispatcher/reports.hpp"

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
    return shortened(describe(core_.store.spec(job)), kLongestDescription);
  } catch (const Error&) {
    return "";  // A queued job gives the damage as its reason.
  }
}

JobReport Reports::complete(JobReport report) const {
  report.description = description_of(report.id);
  if (is_finished(report.state)) return report;
  if (const auto* shares = core_.scheduler.kernels().shares_of(report.id)) {
    report.shares = name_shares(core_.site.devices, *shares);
    report.devices.clear();
    for (const Share& share : report.shares) report.devices.push_back(share.device);
  }
  std::string why = core_.scheduler.why_waiting(report.id);
  if (report.state == JobState::queued) {
    if (!commands_.problem().empty()) why = "commands are on hold: " + commands_.problem();
    if (std::string stranded = admission_.why_stranded(report.id); !stranded.empty())
      why = std::move(stranded);
  }
  if (!core_.ledger.problem().empty()) why = core_.ledger.problem();
  if (!report.reason.empty())
    why += fmt::format(" (attempt {}: {})", report.attempts, report.reason);
  report.reason = std::move(why);
  return report;
}

JobPage Reports::page(JobRanges jobs) const {
  JobPage page;
  auto range = jobs.begin();
  for (; range != jobs.end(); ++range) {
    for (JobRecord& record : core_.ledger.records(*range, kPageJobs - page.jobs.size())) {
      page.jobs.push_back(complete(std::move(record.report)));
    }
    if (page.jobs.size() < kPageJobs) continue;
    range->first = {page.jobs.back().id.value + 1};
    break;
  }
  page.remaining.assign(range, jobs.end());
  return page;
}

DeviceStatus Reports::device_status(DeviceIndex device) const {
  const WorkerTrack& worker = core_.scheduler.kernels().worker(device);
  DeviceStatus status{core_.site.devices[device], workers_.pid_of(device),
                      pauses_.is_paused(device), worker.set_aside_reason()};
  for (const auto& [job, tenant] : commands_.running()) {
    if (std::ranges::count(tenant.devices, device) > 0) status.jobs.push_back(job);
  }
  for (const Flight& flight : worker.flights()) {
    if (flight.job < core_.store.next_id() && std::ranges::count(status.jobs, flight.job) == 0) {
      status.jobs.push_back(flight.job);
    }
  }
  status.reserved_bytes = core_.scheduler.commands().booking(device).reserved_bytes();
  monitor_.describe(device, status);
  return status;
}

GroupStatus Reports::group_status(const Store::Group& group, const Tally& tally,
                                  std::uint64_t most_listed) const {
  GroupStatus status{group.jobs, group.name, tally};
  if (group.jobs.size() <= most_listed) {
    status.examples = page({group.jobs}).jobs;
    return status;
  }
  for (const JobState state : kJobStates) {
    if (tally[state] == 0 || state == JobState::succeeded) continue;
    for (const JobId job : core_.store.jobs_in(
             state, group.jobs, state == JobState::running ? kMostRunningShown : 1)) {
      status.examples.push_back(complete(core_.ledger.record(job).report));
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
  add(core_.store.groups_in(JobState::running, kMostGroups), kMostGroups);
  add(core_.store.groups_in(JobState::queued, most), most - (most / 4));
  // However many successes have come since.
  for (const JobState state : {JobState::failed, JobState::lost})
    add(core_.store.latest_groups_in(state, most / 8), most);
  add(core_.store.latest_groups(most), most);
  std::vector<GroupStatus> groups;
  groups.reserve(chosen.size());
  for (const auto& [first, group] : chosen)
    groups.push_back(group_status(group, core_.store.tally(group), kSmallGroup));
  return groups;
}

Overview Reports::overview(const GetOverview& request) const {
  const std::uint64_t most = std::min<std::uint64_t>(request.most_groups, kMostGroups);
  Overview overview{.paused = pauses_.is_queue_paused()};
  for (DeviceIndex device = 0; device < core_.site.devices.size(); ++device) {
    overview.devices.push_back(device_status(device));
  }
  if (!core_.ledger.problem().empty())
    overview.problems.push_back("nothing starts for now: " + core_.ledger.problem());
  if (!commands_.problem().empty())
    overview.problems.push_back("commands are on hold: " + commands_.problem());
  if (request.jobs.empty()) {
    overview.tally = core_.store.tally();
    if (most > 0) overview.groups = current_groups(most);
  }
  for (const JobRange& range : request.jobs) {
    overview.tally += core_.ledger.tally(range);
    for (Store::Group& group : core_.store.groups_within(range, most - overview.groups.size())) {
      group.jobs = {std::max(group.jobs.first, range.first), std::min(group.jobs.last, range.last)};
      overview.groups.push_back(
          group_status(group, core_.ledger.tally(group.jobs), kSmallNamedGroup));
    }
  }
  return overview;
}

Progress Reports::progress(const JobRanges& jobs, const Tally& tally) const {
  Progress progress{tally};
  bool moving = false;
  for (const JobId job : core_.store.jobs_in(JobState::running, kAllJobs, kMostGroups)) {
    if (!any_contains(jobs, job)) continue;
    const JobReport report = complete(core_.ledger.record(job).report);
    moving = moving || report.reason.empty();
    progress.obstacle = report.reason;
    progress.thousandths_running += static_cast<std::uint64_t>(1000 * report.part_done());
  }
  for (auto range = jobs.begin(); progress.obstacle.empty() && !moving && range != jobs.end();
       ++range) {
    for (const JobId job : core_.store.jobs_in(JobState::queued, *range, 1)) {
      progress.obstacle =
          fmt::format("job {}: {}", job.value, complete(core_.ledger.record(job).report).reason);
    }
  }
  if (moving) progress.obstacle.clear();
  return progress;
}

}  // namespace gpuherd
