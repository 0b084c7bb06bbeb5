// What the queue stores beside a job's specification.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

// In a queue of format 1.
struct JobRecord {
  JobReport report;
  std::uint32_t last_attempt = 1;  // a failure of this one is final
  bool foreground = false;         // uses the streams of the client that waits for it
  bool sealed = false;             // its outputs are complete, and only need their final names
  std::uint64_t log_bytes = 0;
  std::string boot;  // of the machine, when the latest command was started

  static auto fields(auto& self) {
    return std::tie(self.report, self.last_attempt, self.foreground, self.sealed, self.log_bytes,
                    self.boot);
  }
};

struct SubmissionRecord {
  std::string token;
  Submitter submitter;
  // Identities of the devices that the submitter's visibility mask left, if it had one.
  std::optional<std::vector<std::string>> visible_devices;
  std::uint32_t depth = 0;  // of the submitter, in jobs of this queue
  Pins pins;
  bool is_foreground = false;

  static auto fields(auto& self) {
    return std::tie(self.token, self.submitter, self.visible_devices, self.depth, self.pins,
                    self.is_foreground);
  }
};

}  // namespace gpuherd
