// What `top` says of devices and jobs; the most important comes within 80 columns.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

struct Line {
  std::string text;
  Style style = Style::plain;
  JobRange jobs;
  bool unfinished = false;
};

// Two lines each, or one where there is no room for that.
std::vector<Line> device_lines(const std::vector<DeviceStatus>& devices, std::size_t most_lines);

class QueueLines {
 public:
  // The unfinished groups, then the others from the latest on.
  std::vector<Line> of(std::vector<GroupStatus> groups, std::size_t screen_columns);
  // For the lines that were made last.
  [[nodiscard]] std::string heading() const;

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::string columns(const std::string& jobs, const std::string& name,
                                    const std::string& state, const std::string& time,
                                    const std::string& detail) const;
  [[nodiscard]] Line job_line(const JobReport& job) const;
  Line group_line(const GroupStatus& group);

  std::size_t name_columns_ = 0;

  // When each sweep was first seen running, and its finished jobs then: its pace comes from these.
  std::map<JobId, std::pair<Clock::time_point, std::uint64_t>> first_seen_;
};

}  // namespace gpuherd
