#pragma once

#include <cstddef>
#include <vector>

#include "gpuherd/model/ids.hpp"
#include "gpuherd/model/protocols/monitor_protocol.hpp"

namespace gpuherd {

// `count` of the candidates that are close together. Among equally close ones, or without
// distances, the earlier candidates win.
std::vector<DeviceIndex> closest_devices(const std::vector<DeviceIndex>& candidates,
                                         std::size_t count, const Distances& distances);

// From the first on, each followed by the nearest of the rest.
std::vector<DeviceIndex> in_a_chain(std::vector<DeviceIndex> devices, const Distances& distances);

}  // namespace gpuherd
