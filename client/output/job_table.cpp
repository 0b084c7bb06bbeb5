#include "gpuherd/client/output/job_table.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <ranges>

#include <fmt/core.h>

#include "gpuherd/client/output/columns.hpp"
#include "gpuherd/client/output/live.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kLongestName = 48;
constexpr std::size_t kLongestDeviceList = 16;
constexpr std::size_t kLongestShownDescription = 60;

std::string devices_cell(const JobReport& job) {
  const std::string list = join(job.devices, ",");
  return on_host(job.host, job.devices.size() > 1 && list.size() > kLongestDeviceList
                               ? counted(job.devices.size(), "device")
                               : list);
}

// A traceback's last line names the error. The job's own values, and numbers, are left out of it.
std::string kind_of_error(const JobReport& job) {
  std::string text = job.output_tail.substr(job.output_tail.rfind('\n') + 1);
  if (text.empty() || job.reason != describe_exit(W_EXITCODE(job.exit_code.value_or(0), 0)))
    text += job.reason;
  for (const Parameter& parameter : job.parameters) {
    if (const std::size_t at = text.find(parameter.value);
        at != std::string::npos && parameter.value.size() > 2)
      text.erase(at, parameter.value.size());
  }
  std::erase_if(text, [](char letter) { return letter >= '0' && letter <= '9'; });
  return fmt::format("{} {} {}\n{}", name_of(job.state), job.exit_code.value_or(0),
                     join(job.warnings, "\n"), text);
}

}  // namespace

std::string format_ids(const std::vector<JobId>& jobs) {
  std::string text;
  for (const JobId job : jobs) text += fmt::format("{}{}", text.empty() ? "" : ",", job.value);
  return text;
}

std::string on_host(const std::string& host, const std::string& device) {
  return host.empty() || device.empty() ? host + device : host + " " + device;
}

std::string job_detail(const JobReport& job) {
  std::vector<std::string> parts;
  if (job.from_earlier_run) parts.emplace_back("done in an earlier run");
  if (const std::chrono::microseconds left(job.expected_start - microseconds_now());
      job.expected_start != 0)
    parts.push_back("starts in about " + format_duration(std::max<std::chrono::microseconds>(
                                             left, std::chrono::seconds(1))));
  if (!job.reason.empty()) parts.push_back(job.reason.substr(0, job.reason.find('\n')));
  if (job.rows > 0 && job.state == JobState::running) {
    parts.push_back(fmt::format("{:.0f}% of {}", 100 * job.part_done(), counted(job.rows, "row")));
  } else if (job.rows > 0 && job.state == JobState::succeeded) {
    // Steps may end early.
    parts.push_back(counted(job.shares.empty() ? job.rows : job.rows_done(), "row"));
  }
  if (job.finished_early) parts.emplace_back("finished early");
  if (job.state == JobState::running) parts.push_back(result_in_brief(job));
  if (job.attempts > 1 && job.state != JobState::queued)
    parts.push_back(fmt::format("attempt {}", job.attempts));
  if (job.peak_memory) parts.push_back("peak " + format_size(*job.peak_memory));
  if (job.load_percent) parts.push_back(fmt::format("load {}%", *job.load_percent));
  parts.insert(parts.end(), job.warnings.begin(), job.warnings.end());
  if (job.description != job.name)
    parts.push_back(shortened(job.description, kLongestShownDescription));
  std::erase(parts, "");
  return join(parts, "; ");
}

constexpr const char* kHowToPack =
    "--memory auto runs several on each, and --mps is faster still\n";

std::string advice_on_packing(const std::vector<GroupStatus>& groups) {
  for (const GroupStatus& group : groups) {
    if (group.tally[JobState::queued] > 0 &&
        std::ranges::any_of(group.examples, &JobReport::leaves_card_idle))
      return fmt::format("{} leaves its cards mostly idle; {}", printable(group.name), kHowToPack);
  }
  return "";
}

bool is_folded(const GroupStatus& group) {
  return group.examples.size() < group.tally.total();
}

JobState leading_state(const Tally& tally) {
  for (const JobState state : {JobState::running, JobState::queued, JobState::failed,
                               JobState::lost, JobState::cancelled, JobState::skipped}) {
    if (tally[state] > 0) return state;
  }
  return JobState::succeeded;
}

Table job_table() {
  return Table({">JOB", "NAME", "STATE", ">TIME", "DEVICES", "DETAIL"});
}

void add_job(Table& table, const JobReport& job) {
  const auto time = run_time(job);
  table.add({std::to_string(job.id.value),
             cut_middle_to(printable(job.name), kLongestName),
             {name_of(job.state), job.suspended ? Style::yellow : style_of(job.state)},
             time ? format_duration(*time) : "",
             job.state == JobState::queued ? "" : devices_cell(job),
             job_detail(job)});
  if (const std::size_t line_end = job.reason.find('\n'); line_end != std::string::npos) {
    table.add_note(job.reason.substr(line_end + 1));
  }
  if (job.state == JobState::failed) table.add_note(job.output_tail);
  table.add_note(last_line_of_log(job));
}

std::uint32_t place_in_line(const GroupStatus& group) {
  std::uint32_t place = UINT32_MAX;
  for (const JobReport& job : group.examples) {
    if (job.place > 0) place = std::min(place, job.place);
  }
  return place;
}

void add_groups(Table& table, std::vector<GroupStatus> groups) {
  // Jobs that are all listed each take their own place.
  std::vector<GroupStatus> parts;
  for (GroupStatus& group : groups) {
    if (is_folded(group)) {
      parts.push_back(std::move(group));
      continue;
    }
    for (const JobReport& job : group.examples)
      ++parts.emplace_back(GroupStatus{.examples = {job}}).tally[job.state];
  }
  std::ranges::stable_sort(parts, {}, [](const GroupStatus& part) {
    return part.tally[JobState::queued] > 0 ? place_in_line(part) : 0;
  });

  for (const GroupStatus& part : parts) {
    if (is_folded(part)) {
      const JobState state = leading_state(part.tally);
      table.add({format_range(part.jobs),
                 shortened(part.name, kLongestName),
                 {name_of(state), style_of(state)},
                 "",
                 "",
                 part.tally.text()});
    }
    for (const JobReport& job : part.examples) add_job(table, job);
  }
}

void Summary::list(const JobReport& job) {
  const bool may_be_alike =
      job.state != JobState::succeeded && (!lists_all_ || !job.output_tail.empty());
  const std::string error = kind_of_error(job);
  if (const auto first = by_error_.find(error); may_be_alike && first != by_error_.end()) {
    listed_[first->second].alike.push_back(job.id);
  } else if (listed_.size() < kMostListed) {
    by_error_[error] = listed_.size();
    listed_.push_back({job});
  } else {
    ++left_out_;
  }
}

void Summary::add(const JobReport& job) {
  ++tally_[job.state];
  // Of many that a batch has left behind, the count says enough.
  if (lists_all_ || (job.state != JobState::succeeded && job.state != JobState::queued) ||
      !job.warnings.empty()) {
    list(job);
  }
  for (const std::string& device : job.devices) ++devices_[on_host(job.host, device)].jobs;
  if (job.devices.empty() && !job.host.empty()) ++devices_[job.host].jobs;
  for (const Share& share : job.shares)
    devices_[on_host(job.host, share.device)].rows += share.rows;
  if (job.from_earlier_run) return;
  if (job.started_at != 0) first_start_ = std::min(first_start_, job.started_at);
  last_finish_ = std::max(last_finish_, job.finished_at);
  if (!job.leaves_card_idle || job.state != JobState::succeeded) return;
  ++idle_jobs_;
  last_start_ = std::max(last_start_, job.started_at);
  first_finish_ = std::min(first_finish_, job.finished_at);
}

std::string Summary::text() const {
  Table jobs = job_table();
  for (const auto& [job, alike] : listed_) {
    add_job(jobs, job);
    if (alike.empty()) continue;
    std::vector<std::string> ids;
    for (const JobRange& range : to_ranges(alike)) ids.push_back(format_range(range));
    jobs.add_note(fmt::format("and {} like it: {}", counted(alike.size(), "more job"),
                              shortened(join(ids, ", "), kLongestShownDescription)));
  }
  std::string text = jobs.empty() ? "" : jobs.text_within(terminal_width(stdout));
  if (left_out_ > 0)
    text += fmt::format("and {} more; `gpuherd status --json` has all\n", with_commas(left_out_));
  if (!text.empty()) text += '\n';

  const bool any_rows =
      std::ranges::any_of(devices_, [](const auto& entry) { return entry.second.rows > 0; });
  Table devices({"DEVICE", ">JOBS", any_rows ? ">ROWS" : ""});
  for (const auto& [id, load] : devices_)
    devices.add({id, with_commas(load.jobs), any_rows ? with_commas(load.rows) : ""});
  if (!devices.empty()) text += devices.text() + '\n';

  // Jobs that have all run at once had no need to share.
  if (2 * idle_jobs_ > tally_.total() && last_start_ >= first_finish_)
    text += fmt::format("these jobs left their cards mostly idle; {}", kHowToPack);
  text += tally_.text();
  if (first_start_ <= last_finish_)
    text += " in " + format_duration(std::chrono::microseconds(last_finish_ - first_start_));
  return text + '\n';
}

}  // namespace gpuherd
