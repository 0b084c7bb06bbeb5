#include "gpuherd/cli/top/lines.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/client/output/columns.hpp"
#include "gpuherd/client/output/job_table.hpp"
#include "gpuherd/client/output/live.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

using Seconds = std::chrono::duration<double>;

double part(std::uint64_t some, std::uint64_t all) {
  return all > 0 ? static_cast<double>(some) / static_cast<double>(all) : 0;
}

std::string bar(double ours, double others = 0) {
  constexpr int kCells = 10;
  std::string cells;
  for (int cell = 0; cell < kCells; ++cell) {
    const double middle = (cell + 0.5) / kCells;
    const char* rest = middle < ours + others ? "▒" : "·";
    cells += middle < ours ? "█" : rest;
  }
  return cells;
}

std::string gauges(const DeviceStatus& status) {
  const std::uint64_t total = status.device.view().memory_bytes;
  const std::uint64_t ours = status.our_bytes.value_or(status.reserved_bytes);
  const std::uint64_t others = status.foreign_bytes.value_or(0);
  std::string text;
  if (status.load_percent)
    text = fmt::format("load {} {:3}%  ", bar(*status.load_percent / 100.0), *status.load_percent);
  if (status.celsius) text += fmt::format("{}°C  ", *status.celsius);
  text += fmt::format("memory {} {} {}", bar(part(ours, total), part(others, total)),
                      format_size(ours), status.our_bytes ? "ours" : "reserved");
  return others > 0 ? fmt::format("{}, {} others", text, format_size(others)) : text;
}

std::string progress(double done, std::optional<Seconds> left) {
  return fmt::format("{} {}%{}", bar(done), static_cast<int>(100 * done),
                     left ? ", " + format_duration(*left) + " left" : "");
}

}  // namespace

std::vector<Line> device_lines(const std::vector<DeviceStatus>& devices, std::size_t most_lines) {
  const bool roomy = 2 * devices.size() <= most_lines;
  std::vector<Line> lines;
  for (const DeviceStatus& status : devices) {
    const std::string doing =
        fmt::format("{} {}{}", status.state(), format_ids(status.jobs), status.set_aside);
    const Style style = status.paused || !status.set_aside.empty() ? Style::yellow : Style::bold;
    lines.push_back({fmt::format("{}  {}  {}", on_host(status.host, status.device.id),
                                 roomy ? status.device.view().name : gauges(status), doing),
                     style});
    if (roomy) lines.push_back({"  " + gauges(status)});
  }
  if (lines.size() > most_lines && most_lines > 0) {
    lines[most_lines - 1] = {fmt::format("and {} more devices", lines.size() + 1 - most_lines),
                             Style::dim};
  }
  lines.resize(std::min(lines.size(), most_lines));
  return lines;
}

std::string QueueLines::columns(const std::string& jobs, const std::string& name,
                                const std::string& state, const std::string& time,
                                const std::string& detail) const {
  std::string cell = cut_to(printable(name), name_columns_);
  cell.append(name_columns_ - columns_of(cell), ' ');
  return fmt::format("{:>9} {} {:<9} {:>7}  {}", jobs, cell, state, time, detail);
}

Line QueueLines::job_line(const JobReport& job) const {
  const auto time = run_time(job);
  std::string detail = job_detail(job);
  if (const double done = job.part_done(); job.state == JobState::running && time && done > 0) {
    detail = progress(done, *time * (1 - done) / done);
  } else if (job.state == JobState::running) {
    // What it says is more telling than its command, which comes last.
    JobReport saying = job;
    saying.description = last_line_of_log(job);
    if (!saying.description.empty()) detail = job_detail(saying);
    detail = on_host(job.host, join(job.devices, ",")) + "  " + detail;
  }
  return {columns(std::to_string(job.id.value), job.name, name_of(job.state),
                  time ? format_duration(*time) : "", detail),
          job.state == JobState::running ? Style::plain : style_of(job.state),
          {job.id, job.id},
          !is_finished(job.state)};
}

std::string QueueLines::heading() const {
  return columns("JOB", "NAME", "STATE", "TIME", "DETAIL");
}

Line QueueLines::group_line(const GroupStatus& group) {
  const std::uint64_t unfinished = group.tally.unfinished();
  const std::uint64_t finished = group.tally.total() - unfinished;
  std::string detail = group.tally.text();
  if (group.tally[JobState::running] > 0) {
    const auto [since, finished_then] =
        first_seen_.try_emplace(group.jobs.first, Clock::now(), finished).first->second;
    std::optional<Seconds> left;
    if (finished > finished_then)
      left = (Clock::now() - since) * part(unfinished, finished - finished_then);
    detail = progress(part(finished, group.tally.total()), left) + "; " + detail;
  }
  return {columns(format_range(group.jobs), group.name, name_of(leading_state(group.tally)), "",
                  detail),
          Style::bold, group.jobs, unfinished > 0};
}

std::vector<Line> QueueLines::of(std::vector<GroupStatus> groups, std::size_t screen_columns) {
  std::ranges::sort(groups, {}, [](const GroupStatus& group) {
    const bool finished = group.tally.unfinished() == 0;
    const std::uint64_t id = group.jobs.first.value;
    return std::tuple(group.tally[JobState::running] == 0, finished,
                      group.tally[JobState::running] == 0 ? place_in_line(group) : 0,
                      finished ? ~id : id);
  });
  std::size_t longest = 4;
  for (GroupStatus& group : groups) {
    longest = std::max(longest, columns_of(printable(group.name)));
    std::ranges::sort(group.examples, {}, &JobReport::id);
    for (JobReport& job : group.examples) {
      // Under the line of its sweep, only its values tell a job apart.
      if (is_folded(group) && job.name.starts_with(group.name + '['))
        job.name.replace(0, group.name.size(), " ");
      longest = std::max(longest, columns_of(printable(job.name)));
    }
  }
  name_columns_ = std::min(longest, std::max<std::size_t>(screen_columns * 3 / 10, 4));

  std::vector<Line> lines;
  for (const GroupStatus& group : groups) {
    if (is_folded(group)) lines.push_back(group_line(group));
    for (const JobReport& job : group.examples) lines.push_back(job_line(job));
  }
  return lines;
}

}  // namespace gpuherd
