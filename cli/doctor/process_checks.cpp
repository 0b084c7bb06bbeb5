#include "gpuherd/cli/doctor/process_checks.hpp"

#include <algorithm>
#include <set>
#include <thread>

#include <fmt/core.h>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

std::string ids_of(const std::vector<Device>& devices) {
  std::vector<std::string> ids(devices.size());
  std::ranges::transform(devices, ids.begin(), &Device::id);
  return join(ids, ",");
}

// The UUIDs of the devices that a worker has seen.
std::vector<std::string> seen_in(const std::string& output) {
  std::vector<std::string> seen;
  for (const auto& [name, value] : facts_in(output)) {
    if (name == "sees") seen.push_back(value);
  }
  return seen;
}

std::size_t most_on_a_device(const std::vector<JobReport>& jobs) {
  std::size_t most = 0;
  for (const JobReport& job : jobs) {
    most = std::max<std::size_t>(most, std::ranges::count_if(jobs, [&](const JobReport& other) {
                                   return other.devices == job.devices &&
                                          other.started_at <= job.started_at &&
                                          job.started_at < other.finished_at;
                                 }));
  }
  return most;
}

// Empty if it has succeeded on the very card that it was given.
std::string problem_of(const JobReport& job, const std::vector<Device>& devices) {
  if (job.state != JobState::succeeded)
    return fmt::format("a job {}: {}", job.reason, split(trim(job.output_tail), '\n').back());
  const Device& given = *std::ranges::find(devices, job.devices.at(0), &Device::id);
  if (given.view().api != Api::cuda ||
      seen_in(read_file(job.log, kMiB)) == std::vector{given.identity()})
    return "";
  return "a job that was given " + given.id + " saw other cards";
}

CommandWork light_work(int seconds) {
  return {.arguments = {helper_program("gpuherd-worker"), "work", std::to_string(seconds)},
          .folder = "/",
          .snapshot = false};
}

// Returns the jobs if all went well, and else has added a finding.
std::vector<JobReport> run_sweep(Queue& queue, const std::string& subject, const CommandWork& work,
                                 const std::vector<Device>& devices, std::uint32_t on_each,
                                 Findings& findings) {
  const std::string name = "doctor-" + random_token().substr(0, 6);
  const auto count = static_cast<std::uint32_t>(on_each * devices.size());
  Submission sweep{.groups = {{name, count}}};
  for (std::size_t job = 0; job < count; ++job)
    sweep.jobs.push_back({.name = name,
                          .work = work,
                          .devices = {devices[job % devices.size()].id},
                          .hosts = {"local"}});
  const JobRanges ids{queue.submit(std::move(sweep))};
  // Somebody may have taken a device meanwhile.
  for (const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
       queue.overview(ids, 0).tally.unfinished() > 0 &&
       std::chrono::steady_clock::now() < deadline;)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  queue.cancel(ids);
  queue.wait(ids);
  std::vector<JobReport> jobs = queue.reports(ids);
  std::string problem;
  for (const JobReport& job : jobs) {
    if (problem.empty() && job.state != JobState::cancelled) problem = problem_of(job, devices);
  }
  queue.clean(ids);

  const auto warned =
      std::ranges::find_if(jobs, [](const JobReport& one) { return !one.warnings.empty(); });
  if (!problem.empty()) {
    findings.fault(subject, problem);
  } else if (std::ranges::count(jobs, JobState::cancelled, &JobReport::state) > 0) {
    findings.note(subject, "it has not ended within a minute, as when other work comes first");
  } else if (warned != jobs.end()) {
    findings.note(subject, "a job " + warned->warnings[0]);
  } else {
    return jobs;
  }
  return {};
}

}  // namespace

void check_command(Queue& queue, const Device& device, Findings& findings) {
  if (!run_sweep(queue, "commands", light_work(0), {device}, 1, findings).empty())
    findings.ok("commands", "one has run on " + device.id);
}

void check_mps(Queue& queue, const Device& device, Findings& findings) {
  CommandWork work = light_work(device.view().runs_kernels() ? 2 : 0);
  work.mps = true;
  if (!run_sweep(queue, "MPS", work, {device}, 1, findings).empty())
    findings.ok("MPS", "a job has run under it");
}

void check_packing(Queue& queue, const std::vector<Device>& devices, Findings& findings) {
  constexpr const char* kSubject = "packed sweep";
  if (devices.empty()) return findings.note(kSubject, "not tried, as no idle device runs kernels");
  const bool is_nvidia = devices.front().view().api == Api::cuda;
  // With MPS a job has to last until its peak has settled.
  CommandWork work = light_work(is_nvidia ? 7 : 1);
  work.mps = is_nvidia;
  if (!is_nvidia) work.memory = 256 * kMiB;
  const std::vector<JobReport> jobs = run_sweep(queue, kSubject, work, devices, 3, findings);
  if (jobs.empty()) return;
  const std::size_t most = most_on_a_device(jobs);
  if (most == 1)
    return findings.note(kSubject,
                         "its jobs have run one at a time; NVML may not show their memory here");
  findings.ok(kSubject,
              fmt::format("{} have run, up to {} on a device{}", counted(jobs.size(), "job"), most,
                          is_nvidia ? ", under MPS" : ""));
}

void check_ranks(const std::vector<Device>& devices, Findings& findings) try {
  std::set<std::string> seen;
  for (std::size_t rank = 0; rank < devices.size(); ++rank) {
    ToolCall call{{helper_program("gpuherd-bind"), "bind", "--devices", ids_of(devices), "--",
                   helper_program("gpuherd-worker"), "work", "0"},
                  Environment::current()};
    call.environment.set("OMPI_COMM_WORLD_LOCAL_RANK", std::to_string(rank));
    call.environment.set("OMPI_COMM_WORLD_LOCAL_SIZE", std::to_string(devices.size()));
    const std::vector<std::string> own = seen_in(run_tool(call));
    if (own.size() != 1 || !seen.insert(own[0]).second)
      return findings.fault("ranks",
                            fmt::format("rank {} does not see just a card of its own", rank));
  }
  findings.ok("ranks", fmt::format("each of {} sees just a card of its own", devices.size()));
} catch (const Error& error) {
  findings.fault("ranks", error.what());
}

}  // namespace gpuherd
