#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_map>

#include "gpuherd/dispatcher/server/job_loop.hpp"
#include "gpuherd/model/jobs/value_filter.hpp"
#include "gpuherd/model/places.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

// From what users type to jobs: an id, a range "3-9" or a name. A name stands for all jobs that
// have it and have not been replaced, and for all that have it as their "group". Throws if nothing
// matches.
class JobLookup {
 public:
  JobLookup(Store& store, JobLoop& jobs) : store_(store), jobs_(jobs) {}

  Sliced<JobRanges> select(Select request);

  // The failures that no wait has told of: all of them, or those of jobs that `submitter`
  // submitted.
  Sliced<JobRanges> unreported(JobId submitter, const StateFolder& folder);
  // Of those jobs and the unreported failures, the ones that stem from `parent`.
  Sliced<JobRanges> offspring(JobId parent, std::vector<JobId> jobs, const StateFolder& folder);
  // The finished jobs without which a later answer about `unfinished` would be wrong: the rest of
  // their sweeps, and the failures of their names and groups.
  Sliced<JobRanges> needed_with(JobRanges unfinished);
  Sliced<JobRanges> jobs_in(std::span<const JobState> states, JobRanges ranges,
                            std::string bearing = "");

  // The same jobs that `select` gives, in few pieces however scattered they are.
  Sliced<std::vector<Awaited>> awaited(std::string text);
  // Tells the queue of the name's bearers up to `last`.
  Sliced<> find_bearers(std::string name, JobId last);

  // Empty unless one of the range did not succeed, and is no longer there to show it.
  std::string why_removed(JobRange range, Removal removal);

 private:
  struct ValueIndex {
    JobRanges covered;
    std::unordered_multimap<std::string, JobId> jobs;
  };

  std::optional<JobRanges> by_id(const std::string& text, bool with_trimmed = false);
  Sliced<JobRanges> by_name(std::string name, bool with_replaced);
  Sliced<JobRanges> earlier_failures(std::vector<std::string> names);
  [[noreturn]] void refuse_unknown(const std::string& name);
  Sliced<JobRanges> replaced_among(JobRanges jobs);
  // `read` gives the first ids of a range, up to a number.
  using ReadIds = std::function<std::vector<JobId>(JobRange, std::uint64_t)>;
  Sliced<JobRanges> read_all(JobRanges ranges, ReadIds read);
  Sliced<JobRanges> gathered_in(std::string group);
  // For `train[seed=2]`: the jobs of `train` that have that value. None if `text` is no such name.
  Sliced<JobRanges> by_values(std::string text, bool with_replaced);
  Sliced<ValueIndex> index_values(ValueFilter filter, JobRanges sweep);
  Sliced<JobRanges> named(std::string name, JobRange range);
  JobId first_unfinished_submission();

  Store& store_;
  JobLoop& jobs_;

  // Both are kept since each job of another sweep may ask for the same.
  std::map<std::string, ValueIndex> by_values_;  // by the filter's kind
  std::map<std::string, JobRanges> groups_;
  std::uint64_t groups_revision_ = 0;
};

}  // namespace gpuherd
