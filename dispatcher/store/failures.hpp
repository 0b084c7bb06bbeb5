#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "gpuherd/common/sqlite/sqlite.hpp"
#include "gpuherd/model/jobs/ranges.hpp"

namespace gpuherd {

// Why a job leaves the store: the history has grown too long, or the user has asked.
enum class Removal : std::uint8_t { trimmed, cleaned };

// What the store remembers of jobs that did not succeed, so that nobody takes them for successes.
class Failures {
 public:
  explicit Failures(Database& database) : database_(database) {}

  // The failed, lost and skipped jobs that no `wait` or `run` has told of, in order of id.
  std::vector<JobId> unreported(JobRange range, std::uint64_t most);
  // One such job that has since been removed.
  std::optional<JobId> unreported_and_removed();
  void note_reported(JobRange range);

  // Called just before these are removed, in the same transaction.
  void note_removal(JobRange failed, Removal removal);
  // These jobs replace the trimmed failures that had their name and their work.
  void note_replacements(JobRange later);
  std::optional<JobId> removed(JobRange range, Removal removal);
  JobRanges cleaned_within(JobRange range);
  // A failure that has left the history, and still counts for its name.
  std::optional<JobId> trimmed_from(std::string_view name);
  void drop_trimmed(JobRange range);

 private:
  Database& database_;
};

}  // namespace gpuherd
