#pragma once

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"

namespace gpuherd {

std::vector<std::string> ids_of(const Setup& setup, const std::vector<DeviceIndex>& devices);

// What a keeper is told in order to run that attempt, with its output going to its log.
RunCommand keeper_order_for(const Setup& setup, Attempt attempt, const Start& order,
                            const JobDescription& job);

}  // namespace gpuherd
