// What a dispatcher and the agents of its other nodes say to each other. Jobs go by the
// dispatcher's ids.
#pragma once

#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/overview.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

// An agent's first message.
struct NodeOffer {
  std::string host;
  std::vector<Device> devices;
  std::uint32_t cpus = 1;
  std::vector<std::string> notices;
  std::uint64_t ram = 0;
  std::uint32_t jobs_per_device = 1;
  std::optional<std::chrono::seconds> time_left;

  static auto fields(auto& self) {
    return std::tie(self.host, self.devices, self.cpus, self.notices, self.ram,
                    self.jobs_per_device, self.time_left);
  }
};

// The agent is to take these of the devices that it has offered.
struct Lead {
  std::vector<std::string> devices;

  static auto fields(auto& self) { return std::tie(self.devices); }
};

struct Assignment {
  JobId job;
  Submission submission;               // of that one job
  std::optional<Submitter> submitter;  // without one, the job gets the node's variables

  static auto fields(auto& self) { return std::tie(self.job, self.submission, self.submitter); }
};

// Comes before the success of a job that has submitted others, and again once those have succeeded.
struct OffspringNews {
  JobId parent;
  bool is_done = false;

  static auto fields(auto& self) { return std::tie(self.parent, self.is_done); }
};

struct Finish {};

// The job has been cancelled.
struct Recall {
  JobId job;

  static auto fields(auto& self) { return std::tie(self.job); }
};

// These two are sent about once a second, by the dispatcher and by the agent.
struct Heartbeat {};

struct NodeStatus {
  std::vector<DeviceStatus> devices;
  std::vector<JobReport> jobs;  // the unfinished

  static auto fields(auto& self) { return std::tie(self.devices, self.jobs); }
};

// The agent is to end its jobs, whose outcomes no longer count.
struct Dismissed {};

// An agent's last message, and the answer once all have sent theirs.
struct Goodbye {
  std::uint64_t other_failures = 0;  // of the jobs that others have submitted on its node

  bool is_from_all = true;  // in the answer

  static auto fields(auto& self) { return std::tie(self.other_failures, self.is_from_all); }
};

// A JobReport in the state `queued` gives the job back.
using AgentMessage = std::variant<NodeOffer, Lead, Assignment, JobReport, Finish, Recall, Heartbeat,
                                  NodeStatus, Goodbye, Dismissed, OffspringNews>;

}  // namespace gpuherd
