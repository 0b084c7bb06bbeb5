// A job's row and the rows of its attempts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/sqlite/sqlite.hpp"
#include "gpuherd/model/jobs/job_record.hpp"
#include "gpuherd/model/jobs/job_status.hpp"

namespace gpuherd {

struct StoredJob {
  JobId id;
  std::string name;
  std::int64_t submitted_at = 0;
  bool log_removed = false;
  std::string hook_warning;
  JobStatus status;
  std::optional<AttemptRecord> attempt;  // the latest

  [[nodiscard]] JobReport report() const;
};

void write_status(Database& database, JobId job, const JobStatus& status);
// Removes one that never began.
void write_attempt(Database& database, JobId job, const AttemptRecord& attempt);
// It also stops once their results take this much.
inline constexpr std::size_t kResultBytesAtOnce = 4 * kMiB;
std::vector<StoredJob> read_jobs(Database& database, JobRange range, std::uint64_t most);

std::vector<AttemptReport> read_attempts(Database& database, JobId job);

// Returns the id of the submitter's environment, which is stored once however many share it, and
// takes it out of `record`.
std::uint64_t move_environment(Database& database, SubmissionRecord& record);

}  // namespace gpuherd
