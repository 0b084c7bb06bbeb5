// The durable queue: jobs on files and commands, as the `gpuherd` command sees them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/error.hpp"
#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/job_details.hpp"
#include "gpuherd/model/jobs/job_edit.hpp"
#include "gpuherd/model/jobs/overview.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

struct Connection;
class BatchLink;

// The dispatcher was ended with `gpuherd stop` during a call.
class DispatcherStopped : public Error {
 public:
  using Error::Error;
};

// The dispatcher has turned a request down.
class Refusal : public Error {
 public:
  explicit Refusal(const std::string& reason, bool may_pass = false)
      : Error(reason), may_pass_(may_pass) {}
  [[nodiscard]] bool may_pass() const { return may_pass_; }

 private:
  bool may_pass_;
};

struct WaitOptions {
  // Called about ten times a second.
  std::function<void(const Progress&)> on_progress;
  // The wait ends early once this descriptor is readable.
  int interrupt = -1;
  // A job submitted with `submit_foreground`, and its standard input, output and error.
  std::optional<JobId> attach;
  std::vector<int> streams{0, 1, 2};
  // Only for those jobs that have been cancelled and are still ending.
  bool only_cancelled = false;
  // Of an attached job that gives way.
  bool is_idle = false;
  // The streams are a terminal that the attached job is to have as its own.
  bool is_terminal = false;
  // The caller passes the outcome on, so a later bare wait need not answer for these failures.
  bool reports_outcome = true;
};

// Every call starts a dispatcher if none runs, and carries on with the next one if it dies. A
// refusal is thrown as an Error. For one thread at a time.
class Queue {
 public:
  explicit Queue(StateFolder folder = StateFolder::from_environment());
  Queue(Queue&&) noexcept;
  Queue& operator=(Queue&&) noexcept;
  ~Queue();

  // The batch of `gpuherd cluster` that has this record folder, from any host that sees it. Its
  // jobs can be read, awaited, added, cancelled, held, released, updated and retried.
  static Queue of_batch(const std::string& record);
  // Empty unless it is a batch.
  [[nodiscard]] std::string record() const;

  // From now on a call that finds no dispatcher throws DispatcherStopped, and starts none.
  void never_start_dispatcher() { may_start_ = false; }
  [[nodiscard]] const StateFolder& folder() const { return folder_; }
  const Welcome& dispatcher();
  // Whether it was this object that started the dispatcher.
  bool started_dispatcher();

  // Once this returns, the jobs are stored. They are accepted all or none, and never twice.
  JobRange submit(Submission submission, Submitter submitter = Submitter::this_process());
  JobId submit_foreground(JobSpec command, Submitter submitter = Submitter::this_process());
  // How many devices the command could be given. Refused if it could never run.
  std::uint32_t count_devices(JobSpec command);

  // Each name is an id, a range such as "3-9", or a job's name.
  JobRanges select(const std::vector<std::string>& names,
                   Select::Scope without_names = Select::Scope::all);
  // Whether the name selects any; for the `after` of a job file.
  bool has_job(const std::string& name);
  // For `clean`: also the jobs that later ones have replaced, and failures that have been trimmed.
  JobRanges select_for_removal(const std::vector<std::string>& names);
  // The jobs of these names that did not succeed, and came before the name's latest submission.
  JobRanges earlier_failures(const std::vector<std::string>& names);
  // A job that did not succeed, and was removed before any wait had told of it. Each is given once.
  std::optional<JobId> take_removed_failure();

  // Nothing if it was interrupted. Inside a job, a wait that could never end is refused.
  std::optional<Tally> wait(const JobRanges& jobs, const WaitOptions& options = {});
  void for_each_job(const JobRanges& jobs, const std::function<void(const JobReport&)>& visit);
  void for_each_job_in_detail(
      const JobRanges& jobs, const std::function<void(const JobReport&, const JobDetails&)>& visit);
  std::vector<JobReport> reports(const JobRanges& jobs);
  Overview overview(const JobRanges& jobs, std::uint32_t most_groups);
  TileHistory recent_tiles();
  Submitter submitter_of(JobId job);

  // Each returns the jobs that it applied to.
  JobRanges cancel(const JobRanges& jobs, bool only_queued = false);
  // Ends running commands and calls early, as successes with their latest results.
  JobRanges finish(const JobRanges& jobs);
  JobRanges retry(const JobRanges& jobs, std::optional<JobEdit> edit = {}, bool to_front = false);
  // For those that have not started. It is refused, and changes none, if one could not run so.
  JobRanges update(const JobRanges& jobs, JobEdit edit, bool to_front = false);
  JobRanges set_held(const JobRanges& jobs, bool held);
  // For those that are running. Each report is soon `suspended`, or says `why_not_suspended`.
  // `set_held` brings them back.
  JobRanges suspend(const JobRanges& jobs);
  JobRanges clean(const JobRanges& jobs);
  // Sets aside the devices of a running job, on which work has failed that then succeeded on
  // others.
  void blame_devices(JobId job, const std::string& reason);
  void set_paused(bool paused, const std::vector<std::string>& devices = {});

  // Returns once it is up. One that cannot be reached is not added, and its status says why.
  HostStatus add_host(HostEntry host);
  void remove_host(const std::string& name, bool now);

  // Returns once the dispatcher has gone, with the jobs that it left; nothing if none was running.
  std::optional<Tally> stop(Stop::Mode mode = Stop::Mode::leave_running);

 private:
  Connection& connection();
  template <class Answer, class Asked>
  Answer call(Asked asked);
  template <class Answer, class Asked>
  Answer exchange(const Asked& request, const std::vector<int>& descriptors = {});
  JobRange submit(Submission submission, Submitter submitter, bool foreground);
  std::optional<Tally> watch(const JobRanges& jobs, const WaitOptions& options);

  StateFolder folder_;
  std::unique_ptr<Connection> connection_;
  std::unique_ptr<BatchLink> batch_;
  bool may_start_ = true;
};

}  // namespace gpuherd
