#pragma once

#include "gpuherd/cluster/journal.hpp"
#include "gpuherd/cluster/record_desk.hpp"
#include "gpuherd/dispatcher/server/dispatcher.hpp"
#include "gpuherd/model/jobs/fingerprints.hpp"
#include "gpuherd/model/jobs/input_stamps.hpp"

namespace gpuherd {

// Writes what becomes of a batch's jobs to its record folder: the outcomes that `--resume` goes by,
// and the news that `--cluster` reads.
class BatchRecorder {
 public:
  explicit BatchRecorder(RecordFolder folder);

  // Where the dispatcher is to put its jobs' files, and how it tells of changes.
  Dispatcher::Surroundings surroundings();
  void connect(Dispatcher& dispatcher) { dispatcher_ = &dispatcher; }
  // Locks the folder. Nothing is written before this.
  void open(bool resume);

  // In `order`, each position comes after those that it waits for.
  void add(JobId first, const Submission& submission, const std::vector<std::size_t>& order);
  void inherit(JobId job, const JobReport& earlier);
  // Their `on_end` commands are to run again.
  void forget_hooks_of_unfinished(JobId first, const Submission& submission) const;
  BatchIdentity on_start(const JobDescription& job);
  void note_action(const JobRanges& jobs, Journal::Action action);
  void note_new_terms(const JobRanges& jobs);
  // A job's success is recorded only once the jobs that it has submitted are done.
  void on_offspring(JobId parent, bool is_done);
  // Writes all that has changed since the last call.
  void flush();

  Journal& journal() { return *journal_; }
  RecordDesk& desk() { return *desk_; }
  InputStamps& stamps() { return stamps_; }
  [[nodiscard]] const Fingerprints& fingerprints() const { return fingerprints_; }
  [[nodiscard]] std::uint64_t inherited_successes() const { return inherited_successes_; }

 private:
  struct Changed {
    std::vector<AttemptReport> ended_attempts;
    bool has_ended_or_is_back = false;
  };

  void on_change(const JobChange& change);
  std::string take_stamps(JobId job, const JobSpec& spec);
  void write(JobId job, Changed changed);
  [[nodiscard]] std::string log_of(JobId job) const;
  [[nodiscard]] std::string log_of(JobId job, const JobSpec& spec) const;
  [[nodiscard]] std::string hook_marker(JobId job, bool of_sweep) const;

  RecordFolder folder_;
  // A job's position may change between runs, and must not lead it to another job's log.
  std::string run_name_;
  Dispatcher* dispatcher_ = nullptr;
  std::optional<Journal> journal_;
  std::optional<RecordDesk> desk_;
  Fingerprints fingerprints_;
  InputStamps stamps_;
  std::map<JobId, InputStamps::Stamps> stamps_at_start_;
  std::map<JobId, InputStamps::Stamps> stamps_at_submission_;  // of the jobs with a snapshot
  std::map<JobId, Changed> changed_;
  std::map<JobId, const JobReport*> inherited_;  // until they are retried
  std::uint64_t inherited_successes_ = 0;
  std::set<JobId> cancelled_by_user_;
  std::map<JobId, std::optional<Journal::Outcome>> withheld_;
};

}  // namespace gpuherd
