// Which devices of a node meet a request's constraints. Each function throws if they are too few,
// and says why.
#pragma once

#include "gpuherd/model/scheduling/node_spec.hpp"

namespace gpuherd {

// The identities of the devices that users name. "all" stays as it is, since it gives no order of
// preference.
std::vector<std::string> identities_of(const std::vector<Device>& devices,
                                       const std::vector<std::string>& names);

// For kernels, devices that cannot round correctly are used only where there is no other.
std::vector<DeviceIndex> allowed_devices(const std::vector<Device>& devices,
                                         const Constraints& where);

struct Match {
  std::vector<DeviceIndex> devices;
  bool in_order_of_preference = false;
};

bool is_for_host(const ResourceRequest& request, NodeId node, const NodeSpec& spec);
// This leaves aside how much memory, and how much of the host, the request asks for.
Match match_constraints(const ResourceRequest& request, NodeId node, const NodeSpec& spec);
Match match_request(const ResourceRequest& request, NodeId node, const NodeSpec& spec);

// "4 cores" or "8 GiB of host memory".
std::string describe_need(Resource resource, std::uint64_t amount);
// "4" or "8 GiB".
std::string describe_amount(Resource resource, std::uint64_t amount);

// The positions of those that are there.
std::vector<DeviceIndex> devices_with_ids(const std::vector<Device>& devices,
                                          const std::vector<std::string>& ids);

}  // namespace gpuherd
