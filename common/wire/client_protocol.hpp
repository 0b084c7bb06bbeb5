// What clients and the dispatcher say to each other; docs/protocol.md gives the rules.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/jobs/job.hpp"
#include "gpuherd/common/jobs/launch.hpp"
#include "gpuherd/common/jobs/report.hpp"

namespace gpuherd {

// Raised when a client comes to rely on something that earlier dispatchers lack.
inline constexpr std::uint32_t kProtocolVersion = 2;

// Replies

struct Welcome {
  std::uint32_t protocol = kProtocolVersion;
  std::string version;
  std::int32_t pid = 0;
  std::vector<std::string> notices;
  bool paused = false;
  std::vector<std::string> denied_nodes;  // the GPUs that its device cgroup keeps from it

  static auto fields(auto& self) {
    return std::tie(self.protocol, self.version, self.pid, self.notices, self.paused,
                    self.denied_nodes);
  }
};

// Can stand in for any reply.
struct Refused {
  std::string reason;

  static auto fields(auto& self) { return std::tie(self.reason); }
};

// The jobs that a request accepted, selected or changed.
struct Affected {
  JobRanges jobs;

  static auto fields(auto& self) { return std::tie(self.jobs); }
};

struct Progress {
  Tally tally;
  std::uint64_t thousandths_running = 0;  // the finished part of the running kernel jobs, summed
  std::string obstacle;                   // why a job waits, while none of them runs

  static auto fields(auto& self) {
    return std::tie(self.tally, self.thousandths_running, self.obstacle);
  }
};

struct JobPage {
  std::vector<JobReport> jobs;
  JobRanges remaining;

  static auto fields(auto& self) { return std::tie(self.jobs, self.remaining); }
};

struct DeviceStatus {
  Device device;
  std::optional<std::int32_t> worker_pid;
  bool paused = false;
  std::string set_aside;  // the reason, if so
  std::vector<JobId> jobs;
  std::uint64_t reserved_bytes = 0;
  // Known where NVML is.
  std::optional<std::uint64_t> our_bytes;
  std::optional<std::uint64_t> foreign_bytes;
  std::optional<std::uint32_t> load_percent;
  std::optional<std::uint32_t> celsius;

  [[nodiscard]] std::string state() const {
    if (!set_aside.empty()) return "set aside";
    if (paused) return "paused";
    return jobs.empty() ? "idle" : "busy";
  }

  static auto fields(auto& self) {
    return std::tie(self.device, self.worker_pid, self.paused, self.set_aside, self.jobs,
                    self.reserved_bytes, self.our_bytes, self.foreign_bytes, self.load_percent,
                    self.celsius);
  }
};

struct GroupStatus {
  JobRange jobs;
  std::string name;
  Tally tally;
  // All of a small group. Of a large one, those that run and the first in each other state.
  std::vector<JobReport> examples;

  static auto fields(auto& self) {
    return std::tie(self.jobs, self.name, self.tally, self.examples);
  }
};

struct Overview {
  bool paused = false;
  std::vector<DeviceStatus> devices;
  std::vector<GroupStatus> groups;
  Tally tally;
  std::vector<std::string> problems;

  static auto fields(auto& self) {
    return std::tie(self.paused, self.devices, self.groups, self.tally, self.problems);
  }
};

struct BufferJobEnded {
  Ticket ticket;
  JobState state = JobState::failed;
  std::string reason;
  std::vector<Share> shares;

  static auto fields(auto& self) {
    return std::tie(self.ticket, self.state, self.reason, self.shares);
  }
};

// Sent to every client when the dispatcher leaves because of `gpuherd stop`.
struct Stopped {
  Tally left;

  static auto fields(auto& self) { return std::tie(self.left); }
};

struct TileSpan {
  JobId job;  // 0 for one on buffers
  std::string device;
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  std::int64_t started_at = 0;
  std::int64_t finished_at = 0;

  static auto fields(auto& self) {
    return std::tie(self.job, self.device, self.first, self.count, self.started_at,
                    self.finished_at);
  }
};

struct TileHistory {
  std::vector<TileSpan> tiles;

  static auto fields(auto& self) { return std::tie(self.tiles); }
};

using Reply = std::variant<Welcome, Refused, Affected, Progress, JobPage, Overview, BufferJobEnded,
                           Stopped, TileHistory>;

// Requests

struct Hello {
  std::uint32_t protocol = kProtocolVersion;
  Environment mask;  // the client's visibility variables, which its jobs on buffers keep to
  JobId caller;      // the job of this queue that the client is a part of, or 0

  static auto fields(auto& self) { return std::tie(self.protocol, self.mask, self.caller); }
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

  static auto fields(auto& self) { return std::tie(self.job); }
};

struct Select {
  // `failed` includes the lost. A foreground command's failure was its caller's to deal with.
  // `awaitable` are the unfinished, without those that cannot end before the client's own job does.
  enum class Scope : std::uint8_t { all, unfinished, failed, failed_in_background, awaitable };

  std::vector<std::string> names;  // ids, ranges or names
  Scope scope = Scope::all;        // applies where there are no names

  static auto fields(auto& self) { return std::tie(self.names, self.scope); }
};

// Answered by Progress, the last of which has no unfinished jobs.
struct WatchJobs {
  JobRanges jobs;
  bool report_progress = false;

  static auto fields(auto& self) { return std::tie(self.jobs, self.report_progress); }
};

struct GetJobs {
  JobRanges jobs;

  static auto fields(auto& self) { return std::tie(self.jobs); }
};

struct GetOverview {
  JobRanges jobs;  // empty for the unfinished and the latest
  std::uint32_t most_groups = 0;

  static auto fields(auto& self) { return std::tie(self.jobs, self.most_groups); }
};

struct Cancel {
  JobRanges jobs;

  static auto fields(auto& self) { return std::tie(self.jobs); }
};

struct Retry {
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

struct Stop {
  enum class Mode : std::uint8_t { leave_running, drain, cancel };

  Mode mode = Mode::leave_running;

  static auto fields(auto& self) { return std::tie(self.mode); }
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

struct RunOnBuffers {
  Ticket ticket;
  Launch launch;
  std::vector<std::string> devices;
  std::optional<Api> api;
  std::int32_t priority = 0;
  std::optional<std::chrono::milliseconds> timeout;

  static auto fields(auto& self) {
    return std::tie(self.ticket, self.launch, self.devices, self.api, self.priority, self.timeout);
  }
};

struct CancelTicket {
  Ticket ticket;

  static auto fields(auto& self) { return std::tie(self.ticket); }
};

struct GetTiles {};

// The dispatcher is this client's alone. It sends a JobPage whenever jobs end, and when the
// connection closes it cancels all jobs, removes its own files and leaves.
struct Own {};

// The failed and lost jobs that bear one of these names, but that the name no longer stands for.
struct SelectPassedOver {
  std::vector<std::string> names;

  static auto fields(auto& self) { return std::tie(self.names); }
};

using Request =
    std::variant<Hello, Submit, Attach, Select, WatchJobs, GetJobs, GetOverview, Cancel, Retry,
                 Clean, SetPaused, Stop, ShareBuffer, ReleaseBuffer, DefineKernel, RunOnBuffers,
                 CancelTicket, GetTiles, Own, SelectPassedOver>;

}  // namespace gpuherd
