#include "gpuherd/model/jobs/report.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

std::string name_of(JobState state) {
  constexpr std::array kNames{"queued",    "running", "succeeded", "failed",
                              "cancelled", "skipped", "lost"};
  return kNames.at(static_cast<std::size_t>(state));
}

AttemptReport latest_attempt(const JobReport& job) {
  return {job.attempts, job.state, job.reason,      job.started_at, job.finished_at,
          job.devices,  {},        job.peak_memory, job.host};
}

std::int64_t microseconds_now() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

std::uint64_t JobReport::rows_done() const {
  std::uint64_t done = 0;
  for (const Share& share : shares) done += share.rows;
  return done;
}

double JobReport::part_done() const {
  return rows > 0 ? static_cast<double>(rows_done()) / static_cast<double>(rows) : 0;
}

Tally& Tally::operator+=(const Tally& other) {
  for (const JobState state : kJobStates) (*this)[state] += other[state];
  return *this;
}

std::uint64_t Tally::total() const {
  return std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
}

std::uint64_t Tally::unfinished() const {
  return (*this)[JobState::queued] + (*this)[JobState::running];
}

std::string Tally::text() const {
  std::vector<std::string> parts;
  for (const JobState state : kJobStates) {
    if ((*this)[state] > 0) parts.push_back(with_commas((*this)[state]) + " " + name_of(state));
  }
  return parts.empty() ? "no jobs" : join(parts, ", ");
}

}  // namespace gpuherd
