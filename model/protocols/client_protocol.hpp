// What clients and the dispatcher say to each other; docs/dev/protocol.md gives the rules.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/job_details.hpp"
#include "gpuherd/model/jobs/job_edit.hpp"
#include "gpuherd/model/jobs/launch.hpp"
#include "gpuherd/model/jobs/overview.hpp"
#include "gpuherd/model/jobs/report.hpp"
#include "gpuherd/model/protocols/version_check.hpp"

namespace gpuherd {

// Replies

// Can stand in for any reply.
struct Refused {
  std::string reason;
  bool may_pass = false;  // as a full disk may

  static auto fields(auto& self) { return std::tie(self.reason, self.may_pass); }
};

// The jobs that a request accepted, selected or changed.
struct Affected {
  JobRanges jobs;

  static auto fields(auto& self) { return std::tie(self.jobs); }
};

struct JobPage {
  std::vector<JobReport> jobs;
  JobRanges remaining;
  std::vector<JobDetails> details;  // of each, if they were asked for

  static auto fields(auto& self) { return std::tie(self.jobs, self.remaining, self.details); }
};

struct BufferJobEnded {
  Ticket ticket;
  JobState state = JobState::failed;
  std::string reason;
  std::vector<Share> shares;
  std::vector<std::string> warnings;
  std::optional<StepsSummary> steps;

  static auto fields(auto& self) {
    return std::tie(self.ticket, self.state, self.reason, self.shares, self.warnings, self.steps);
  }
};

// Sent to every client when the dispatcher leaves because of `gpuherd stop`.
struct Stopped {
  Tally left;

  static auto fields(auto& self) { return std::tie(self.left); }
};

struct DeviceCount {
  std::uint32_t count = 0;

  static auto fields(auto& self) { return std::tie(self.count); }
};

// Comes with the memory of a Ring, and the client's end of its bell.
struct LeaseBegan {
  LeaseId lease;
  std::string device;
  bool may_spin = false;

  static auto fields(auto& self) { return std::tie(self.lease, self.device, self.may_spin); }
};

// Jobs of that form may now go into the lease's ring.
struct FormLeased {
  LeaseId lease;
  FormId form;
  std::uint32_t devices = 1;  // that could run them just now

  static auto fields(auto& self) { return std::tie(self.lease, self.form, self.devices); }
};

// Each job in its ring that is not done will get a BufferJobEnded.
struct LeaseEnded {
  LeaseId lease;

  static auto fields(auto& self) { return std::tie(self.lease); }
};

// Sent to the clients that follow.
struct SubmittedByJob {
  JobId parent;
  JobRange jobs;

  static auto fields(auto& self) { return std::tie(self.parent, self.jobs); }
};

// Welcome, Refused and Stopped keep their positions, so that `stop` works across versions.
using Reply = std::variant<Welcome, Refused, Affected, Progress, JobPage, Overview, BufferJobEnded,
                           Stopped, TileHistory, DeviceCount, LeaseBegan, FormLeased, LeaseEnded,
                           SubmittedByJob, Submitter, HostStatus>;

// Requests

struct Hello {
  std::uint32_t protocol = kProtocolVersion;
  Environment mask;  // the client's visibility variables, which its jobs on buffers keep to
  JobId caller;      // the job of this queue that the client is a part of, or 0
  std::string version;

  static auto fields(auto& self) {
    return std::tie(self.protocol, self.mask, self.caller, self.version);
  }
};

struct Submit {
  std::string token;  // a second Submit with the same one gets the first one's answer
  Submitter submitter;
  Submission submission;
  bool foreground = false;  // its one command waits for Attach

  static auto fields(auto& self) {
    return std::tie(self.token, self.submitter, self.submission, self.foreground);
  }
};

// Comes with three descriptors, which become the job's standard streams. The job is cancelled if
// this connection closes.
struct Attach {
  JobId job;
  bool is_idle = false;      // a job that gives way then does so to any other
  bool is_terminal = false;  // the three are a terminal that is to be the job's own

  static auto fields(auto& self) { return std::tie(self.job, self.is_idle, self.is_terminal); }
};

// Answered by Progress, the last of which has no unfinished jobs.
struct WatchJobs {
  JobRanges jobs;
  bool report_progress = false;
  bool only_cancelled = false;  // those that are ending; one that is retried no longer counts

  static auto fields(auto& self) {
    return std::tie(self.jobs, self.report_progress, self.only_cancelled);
  }
};

struct GetJobs {
  JobRanges jobs;
  bool with_details = false;

  static auto fields(auto& self) { return std::tie(self.jobs, self.with_details); }
};

struct GetOverview {
  JobRanges jobs;  // empty for the unfinished and the latest
  std::uint32_t most_groups = 0;

  static auto fields(auto& self) { return std::tie(self.jobs, self.most_groups); }
};

struct Cancel {
  JobRanges jobs;
  bool only_queued = false;

  static auto fields(auto& self) { return std::tie(self.jobs, self.only_queued); }
};

struct Retry {
  JobRanges jobs;
  std::optional<JobEdit> edit;  // not for the jobs that were skipped because of them
  bool to_front = false;

  static auto fields(auto& self) { return std::tie(self.jobs, self.edit, self.to_front); }
};

// Changes those of the jobs that are queued: all of them, or none.
struct Update {
  JobRanges jobs;
  JobEdit edit;
  bool to_front = false;

  static auto fields(auto& self) { return std::tie(self.jobs, self.edit, self.to_front); }
};

struct SetHeld {
  JobRanges jobs;
  bool held = true;

  static auto fields(auto& self) { return std::tie(self.jobs, self.held); }
};

// Holds those of the jobs that are running, and begins to move them off their GPUs. One for which
// that fails is no longer held, and has a warning.
struct SuspendJobs {
  JobRanges jobs;

  static auto fields(auto& self) { return std::tie(self.jobs); }
};

struct Clean {
  JobRanges jobs;

  static auto fields(auto& self) { return std::tie(self.jobs); }
};

struct SetPaused {
  bool paused = true;
  std::vector<std::string> devices;  // empty for the whole queue

  static auto fields(auto& self) { return std::tie(self.paused, self.devices); }
};

// Comes with a memfd whose size is sealed.
struct ShareBuffer {
  ShareId buffer;

  static auto fields(auto& self) { return std::tie(self.buffer); }
};

struct ReleaseBuffer {
  ShareId buffer;

  static auto fields(auto& self) { return std::tie(self.buffer); }
};

struct DefineKernel {
  KernelSource source;

  static auto fields(auto& self) { return std::tie(self.source); }
};

struct CancelTicket {
  Ticket ticket;

  static auto fields(auto& self) { return std::tie(self.ticket); }
};

struct GetTiles {};

// The client gets a JobPage whenever some of the jobs end that it submits from now on.
struct Follow {
  bool cancels_at_close = true;

  static auto fields(auto& self) { return std::tie(self.cancels_at_close); }
};

// Answered by HostStatus once the host is up, or has failed and been dropped again.
struct AddHost {
  HostEntry host;

  static auto fields(auto& self) { return std::tie(self.host); }
};

// The jobs that this one has submitted, also by way of others, and that are unfinished or have
// failed without anybody being told.
struct GetOffspring {
  JobId job;

  static auto fields(auto& self) { return std::tie(self.job); }
};

struct RemoveHost {
  std::string name;
  bool now = false;

  static auto fields(auto& self) { return std::tie(self.name, self.now); }
};

// Work has failed on the devices of this running job, and has then succeeded on others.
struct BlameDevices {
  JobId job;
  std::string reason;

  static auto fields(auto& self) { return std::tie(self.job, self.reason); }
};

// How many devices this command could be given, under the mask of Hello.
struct CountDevices {
  JobSpec command;

  static auto fields(auto& self) { return std::tie(self.command); }
};

// The client has told its user how these jobs ended, so a bare wait need not. With `and_removed`,
// the answer is a failure that was removed before anybody was told, which now counts as told too.
struct NoteReported {
  JobRanges jobs;
  bool and_removed = false;

  static auto fields(auto& self) { return std::tie(self.jobs, self.and_removed); }
};

// Ends those of the jobs that are running commands or calls, as successes.
struct FinishJobs {
  JobRanges jobs;

  static auto fields(auto& self) { return std::tie(self.jobs); }
};

struct GetSubmitter {
  JobId job;

  static auto fields(auto& self) { return std::tie(self.job); }
};

// Hello and Stop keep their positions, so that `stop` works across versions.
using Request = std::variant<Hello, Submit, Attach, Select, WatchJobs, GetJobs, GetOverview, Cancel,
                             Retry, Clean, SetPaused, Stop, ShareBuffer, ReleaseBuffer,
                             DefineKernel, RunOnBuffers, CancelTicket, GetTiles, Follow,
                             BlameDevices, CountDevices, Update, SetHeld, SuspendJobs, NoteReported,
                             FinishJobs, GetSubmitter, AddHost, RemoveHost, GetOffspring>;

}  // namespace gpuherd
