// How gpuherd is found on a host that ssh reaches, and how it gets there.
#pragma once

#include "gpuherd/model/hosts.hpp"

namespace gpuherd {

// The call of ssh that starts an agent, or prints kNoAgentLine. With a command, the agent only logs
// in, and then runs that.
std::vector<std::string> ssh_to_agent(const HostEntry& host,
                                      const std::vector<std::string>& command = {});

// Copies this gpuherd into the user's home folder there. Throws if it does not run.
void install_on(const HostEntry& host);

}  // namespace gpuherd
