#include "gpuherd/arbiter/state.hpp"

#include <span>
#include <utility>

namespace gpuherd {

std::vector<ChargedPart> ArbiterState::parts() const {
  std::vector<ChargedPart> charged;
  for (DeviceIndex device = 0; device < node->devices.size(); ++device) {
    const std::size_t first = charged.size();
    const std::uint64_t all = memory_of(device);
    double sum = 0;
    const auto add = [&](ChargedPart part, std::uint64_t bytes) {
      sum += part.devices = static_cast<double>(std::max(bytes, (all / 64) + 1));
      charged.push_back(part);
    };
    for (const auto& [id, grant] : grants) {
      if (grant.use.is_suspended || std::ranges::count(grant.devices, device) == 0) continue;
      // What a user takes beyond the claims is charged to the first grant.
      const auto excess = excess_bytes[device].find(grant.uid);
      const bool is_first =
          std::ranges::count(std::span(charged).subspan(first), grant.uid, &ChargedPart::uid) == 0;
      add({grant.uid, &grant.use.name, id},
          grant.memory.value_or(all) +
              (is_first && excess != excess_bytes[device].end() ? excess->second : 0));
    }
    for (const Outsider& outsider : outsiders[device])
      add({outsider.process.uid, &outsider.process.program}, outsider.process.bytes);
    for (ChargedPart& part : std::span(charged).subspan(first)) part.devices /= sum;
  }
  return charged;
}

ClaimsByDevice ArbiterState::claims() const {
  ClaimsByDevice claimed(node->devices.size());
  for (const auto& [id, grant] : grants) {
    if (grant.use.is_suspended) continue;
    for (const DeviceIndex device : grant.devices)
      claimed[device][grant.uid] += grant.memory.value_or(memory_of(device));
  }
  return claimed;
}

DeviceSet ArbiterState::devices_held(const std::function<bool(const HeldGrant&)>& counts) const {
  DeviceSet held;
  for (const auto& [id, grant] : grants) {
    if (grant.use.is_suspended || !counts(grant)) continue;
    for (const DeviceIndex device : grant.devices) held.set(device);
  }
  return held;
}

DeviceSet ArbiterState::devices_of(UserId uid) const {
  return devices_held([&](const HeldGrant& grant) { return grant.uid == uid; });
}

bool ArbiterState::may_have_more_grants(UserId uid) const {
  const auto is_theirs = [&](const auto& entry) { return entry.second.uid == uid; };
  return std::cmp_less(std::ranges::count_if(grants, is_theirs), kMaxGrantsPerUser);
}

bool ArbiterState::has_requests() const {
  return std::ranges::any_of(
      clients, [](const auto& entry) { return !entry.second.state.requests.empty(); });
}

bool ArbiterState::is_requested(DeviceIndex device, ClientId except) const {
  return std::ranges::any_of(clients, [&](const auto& client) {
    return client.first != except &&
           std::ranges::any_of(client.second.state.requests, [&](const GrantRequest& request) {
             return request.gpus > 0 && std::ranges::count(request.devices, device) > 0;
           });
  });
}

}  // namespace gpuherd
