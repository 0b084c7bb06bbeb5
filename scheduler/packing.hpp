// How many jobs with "memory": "auto" a card takes, where memory would allow more. Their loads are
// added up, since a card's own figure is near 100% as soon as two contexts take turns.
#pragma once

#include <set>

#include "gpuherd/scheduler/learned_claims.hpp"
#include "gpuherd/scheduler/node.hpp"

namespace gpuherd {

// The sum of loads from which a card has no idle time.
inline constexpr std::uint32_t kFullLoad = 97;

enum class PackingBound : std::uint8_t { none, unmeasured, load, cores };

class Packing {
 public:
  // Jobs of a lower priority do not count, nor do `waiters`, which may be waiting for this one.
  Packing(const Node& node, const LearnedClaims& claims, const std::set<AllocationId>& waiters,
          const ResourceRequest& request, std::int32_t priority)
      : node_(node), claims_(claims), waiters_(waiters), request_(request), priority_(priority) {}

  // What keeps the request off a device on which its claim fits.
  [[nodiscard]] PackingBound bound_on(DeviceIndex device) const;
  // Empty if nothing does.
  [[nodiscard]] std::string explain(DeviceIndex device) const;

 private:
  [[nodiscard]] bool counts(const Allocation& holder) const;
  [[nodiscard]] bool has_cores() const;

  const Node& node_;
  const LearnedClaims& claims_;
  const std::set<AllocationId>& waiters_;
  const ResourceRequest& request_;
  std::int32_t priority_;
};

}  // namespace gpuherd
