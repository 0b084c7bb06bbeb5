// What a host is told of a job.
#pragma once

#include "gpuherd/hosts/host_protocol.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"

namespace gpuherd {

// Those that a host must share, to run the job where it was submitted.
std::vector<std::string> folders_of(const JobSpec& job);

// Empty if the job may run on a host that lacks its folder.
std::string why_no_journey(const JobSpec& job);
// It reads the project, and may block.
Journey journey_of(const JobDescription& job);

struct GangPlace {
  std::size_t rank = 0;
  std::size_t size = 1;
  std::string secret;
  std::vector<std::string> addresses;  // of the first part's host
};
// Has the command wait for its other parts, and gives it the variables of torchrun and Lightning.
void join_gang(CommandWork& work, const GangPlace& place);

}  // namespace gpuherd
