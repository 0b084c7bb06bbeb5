// How gpuherd is found on a host that ssh reaches, and how it gets there.
#pragma once

#include "gpuherd/model/hosts.hpp"

namespace gpuherd {

// The call of ssh that starts an agent, or prints kNoAgentLine.
std::vector<std::string> ssh_to_agent(const HostEntry& host);

// Copies this gpuherd into the user's home folder there. Throws if it does not run.
void install_on(const HostEntry& host);

}  // namespace gpuherd
