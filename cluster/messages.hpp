// What the ranks of `gpuherd cluster` say to each other. A job's id is its position in the file,
// counted from 1, and those that are added follow.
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

// Every rank's first message to rank 0.
struct NodeOffer {
  std::string host;
  std::vector<Device> devices;
  std::uint32_t cpus = 1;
  std::vector<std::string> notices;
  std::uint64_t ram = 0;

  static auto fields(auto& self) {
    return std::tie(self.host, self.devices, self.cpus, self.notices, self.ram);
  }
};

// The rank is to start a dispatcher for these devices.
struct Lead {
  std::vector<std::string> devices;

  static auto fields(auto& self) { return std::tie(self.devices); }
};

struct Assignment {
  JobId job;
  Submission submission;  // of that one job
  bool fits_elsewhere = false;

  static auto fields(auto& self) {
    return std::tie(self.job, self.submission, self.fits_elsewhere);
  }
};

struct Finish {};

// The job has been cancelled.
struct Recall {
  JobId job;

  static auto fields(auto& self) { return std::tie(self.job); }
};

// About once a second, with the batch's ids.
struct NodeStatus {
  std::vector<DeviceStatus> devices;
  std::vector<JobReport> jobs;  // the unfinished

  static auto fields(auto& self) { return std::tie(self.devices, self.jobs); }
};

// A rank's last message to rank 0, and the answer once all have sent theirs.
struct Goodbye {};

// A JobReport in the state `queued` gives the job back.
using ClusterMessage =
    std::variant<NodeOffer, Lead, Assignment, JobReport, Finish, Recall, NodeStatus, Goodbye>;

}  // namespace gpuherd
