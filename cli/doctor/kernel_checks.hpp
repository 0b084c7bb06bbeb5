#pragma once

#include "gpuherd/cli/doctor/findings.hpp"
#include "gpuherd/client/client.hpp"
#include "gpuherd/client/queue.hpp"

namespace gpuherd {

// Jobs whose every bit is known, run through the user's queue.
class KernelChecks {
 public:
  KernelChecks(Queue& queue, Findings& findings)
      : queue_(queue), client_(queue.folder()), findings_(findings) {}

  // False unless it can run kernels of a user's own.
  bool check_device(const Device& device);
  void check_split(const std::vector<Device>& devices);
  void check_halos(const std::string& subject, const std::vector<Device>& devices);

 private:
  Result run(Task task, const std::vector<Device>& devices);
  // The result has failed if a value is wrong.
  Result run_stencil(const std::vector<Device>& devices, std::uint32_t repeats);

  Queue& queue_;
  Client client_;
  Findings& findings_;
};

}  // namespace gpuherd
