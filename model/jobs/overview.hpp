// A queue as its clients see it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/model/hosts.hpp"
#include "gpuherd/model/jobs/ranges.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

inline constexpr std::uint64_t kPageJobs = 2000;
inline constexpr std::uint64_t kMostRunningShown = 64;

// Its first three members are the same in every version, so that any dispatcher can be stopped.
struct Welcome {
  std::uint32_t protocol = 0;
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

struct Progress {
  Tally tally;
  std::uint64_t thousandths_running = 0;  // the finished part of the running kernel jobs, summed
  std::string obstacle;                   // why a job waits, while none of them runs
  bool asked_to_leave = false;  // others need the devices of the attached job, which gives way

  static auto fields(auto& self) {
    return std::tie(self.tally, self.thousandths_running, self.obstacle, self.asked_to_leave);
  }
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
  std::uint32_t warm_processes = 0;  // that wait for another call
  std::string host;                  // empty for the dispatcher's own
  bool has_other_queues = false;     // on a shared machine
  bool has_library_jobs = false;     // which have no ids
  bool has_mps = false;

  [[nodiscard]] std::string state() const {
    if (!set_aside.empty()) return "set aside";
    if (paused) return "paused";
    return jobs.empty() && !has_other_queues && !has_library_jobs ? "idle" : "busy";
  }

  static auto fields(auto& self) {
    return std::tie(self.device, self.worker_pid, self.paused, self.set_aside, self.jobs,
                    self.reserved_bytes, self.our_bytes, self.foreign_bytes, self.load_percent,
                    self.celsius, self.warm_processes, self.host, self.has_other_queues,
                    self.has_library_jobs, self.has_mps);
  }
};

// A larger group is folded: sooner in the general view than when it is asked for by name.
inline constexpr std::uint64_t kSmallGroup = 4;
inline constexpr std::uint64_t kSmallNamedGroup = 50;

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
  std::vector<HostStatus> hosts;
  // Of the dispatcher's own host.
  std::uint32_t cpus = 0;
  std::uint64_t ram = 0;
  std::uint32_t jobs_per_device = 0;

  static auto fields(auto& self) {
    return std::tie(self.paused, self.devices, self.groups, self.tally, self.problems, self.hosts,
                    self.cpus, self.ram, self.jobs_per_device);
  }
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

struct Select {
  // `failed` includes the lost. A foreground command's failure was its caller's to deal with.
  // `awaitable` are the unfinished, without those that cannot end before the client's own job does,
  // and the failures that no wait has told of.
  // `earlier_failures` are the jobs of the names that did not succeed, and came before the name's
  // latest submission.
  enum class Scope : std::uint8_t {
    all,
    unfinished,
    failed,
    failed_in_background,
    awaitable,
    earlier_failures
  };

  std::vector<std::string> names;  // ids, ranges or names
  Scope scope = Scope::all;        // names override any but the last
  bool for_removal = false;        // also replaced jobs, and failures that have left the history

  static auto fields(auto& self) { return std::tie(self.names, self.scope, self.for_removal); }
};

struct Stop {
  enum class Mode : std::uint8_t { leave_running, drain, cancel };

  Mode mode = Mode::leave_running;

  static auto fields(auto& self) { return std::tie(self.mode); }
};

}  // namespace gpuherd
