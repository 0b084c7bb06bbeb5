#pragma once

#include <chrono>
#include <map>
#include <string>

#include "gpuherd/cli/output/table.hpp"
#include "gpuherd/common/wire/client_protocol.hpp"

namespace gpuherd {

// "7" or "3-9".
std::string format_range(JobRange jobs);
std::string format_ids(const std::vector<JobId>& jobs);
// So far, for a job that is running; nothing for one that never started.
std::optional<std::chrono::microseconds> run_time(const JobReport& job);
// The first line of why it waits or failed, or how far it is, what else is notable, and what it
// does.
std::string job_detail(const JobReport& job);

// Whether only some of its jobs are listed, under a line for them all.
bool is_folded(const GroupStatus& group);
// The state that stands for a whole group.
JobState leading_state(const Tally& tally);

Table job_table();
void add_job(Table& table, const JobReport& job);
// One line for a large group, followed by its examples.
void add_group(Table& table, const GroupStatus& group);

// What `run` and `wait` end with: the jobs, or of many only those that went wrong, and each
// device's part.
class Summary {
 public:
  explicit Summary(std::uint64_t jobs) : lists_all_(jobs <= kMostListed) {}

  void add(const JobReport& job);
  [[nodiscard]] std::string text() const;

 private:
  static constexpr std::uint64_t kMostListed = 30;

  struct Load {
    std::uint64_t jobs = 0;
    std::uint64_t rows = 0;
  };

  bool lists_all_;
  std::uint64_t listed_ = 0;
  std::uint64_t left_out_ = 0;
  Table jobs_ = job_table();
  std::map<std::string, Load> devices_;
  Tally tally_;
  std::int64_t first_start_ = INT64_MAX;
  std::int64_t last_finish_ = 0;
};

}  // namespace gpuherd
