#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <string>

#include "gpuherd/client/output/table.hpp"
#include "gpuherd/model/jobs/ranges.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

std::string format_ids(const std::vector<JobId>& jobs);
// Of a job or an attempt. So far, for one that is running; nothing for one that never started.
std::optional<std::chrono::microseconds> run_time(const auto& job) {
  if (job.started_at == 0 || job.state == JobState::queued) return std::nullopt;
  const std::int64_t end = is_finished(job.state) ? job.finished_at : microseconds_now();
  return std::chrono::microseconds(std::max<std::int64_t>(end - job.started_at, 0));
}

std::optional<double> run_seconds(const auto& job) {
  const std::optional<std::chrono::microseconds> time = run_time(job);
  return time ? std::optional(std::chrono::duration<double>(*time).count()) : std::nullopt;
}

// In a cluster's batch, with its host in front.
std::string on_host(const std::string& host, const std::string& device);
// The first line of why it waits or failed, or how far it is, what else is notable, and what it
// does.
std::string job_detail(const JobReport& job);

// Whether only some of its jobs are listed, under a line for them all.
// A line for the sweeps that wait while their jobs leave their cards mostly idle, or nothing.
std::string advice_on_packing(const std::vector<GroupStatus>& groups);

bool is_folded(const GroupStatus& group);
// The state that stands for a whole group.
JobState leading_state(const Tally& tally);

Table job_table();
void add_job(Table& table, const JobReport& job);
// A large group has one line, followed by its examples. Jobs that wait come last, in the order in
// which they will start.
void add_groups(Table& table, std::vector<GroupStatus> groups);

// Of the group's next job to start; after all others if none is in line.
std::uint32_t place_in_line(const GroupStatus& group);

// What `run` and `wait` end with: the jobs, or of many only those that went wrong, and each
// device's part.
class Summary {
 public:
  explicit Summary(std::uint64_t jobs) : lists_all_(jobs <= kMostListed) {}

  void add(const JobReport& job);
  [[nodiscard]] std::string text() const;

 private:
  static constexpr std::uint64_t kMostListed = 30;

  struct Listed {
    JobReport job;
    std::vector<JobId> alike;  // the others that have ended with the same error
  };

  void list(const JobReport& job);

  struct Load {
    std::uint64_t jobs = 0;
    std::uint64_t rows = 0;
  };

  bool lists_all_;
  std::vector<Listed> listed_;
  std::map<std::string, std::size_t> by_error_;
  std::uint64_t left_out_ = 0;

  std::map<std::string, Load> devices_;
  Tally tally_;
  std::int64_t first_start_ = INT64_MAX;
  std::int64_t last_finish_ = 0;
  std::int64_t last_start_ = 0;
  std::int64_t first_finish_ = INT64_MAX;
  std::uint64_t idle_jobs_ = 0;
};

}  // namespace gpuherd
