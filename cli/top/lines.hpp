// What `top` says of devices and jobs, within 80 columns.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "gpuherd/cli/output/terminal.hpp"
#include "gpuherd/common/wire/client_protocol.hpp"

namespace gpuherd {

struct Line {
  std::string text;
  Style style = Style::plain;
  JobRange jobs;
};

// Two lines each, or one where there is no room for that.
std::vector<Line> device_lines(const std::vector<DeviceStatus>& devices, std::size_t most_lines);

class QueueLines {
 public:
  static std::string heading();
  // Unfinished groups first.
  std::vector<Line> of(std::vector<GroupStatus> groups);

 private:
  using Clock = std::chrono::steady_clock;

  Line group_line(const GroupStatus& group);

  // When each sweep was first seen running, and its finished jobs then: its pace comes from these.
  std::map<JobId, std::pair<Clock::time_point, std::uint64_t>> first_seen_;
};

}  // namespace gpuherd
