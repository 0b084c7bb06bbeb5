// What a process inherits that bounds it: `ulimit`, niceness and CPU affinity.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace gpuherd {

struct ResourceLimit {
  std::uint64_t soft = 0;
  std::uint64_t hard = 0;

  bool operator==(const ResourceLimit&) const = default;
  static auto fields(auto& self) { return std::tie(self.soft, self.hard); }
};

struct ProcessLimits {
  // Which of them the system did not grant in full.
  struct Denials {
    std::uint32_t resources = 0;  // a bit for each
    bool niceness = false;
    bool cpus = false;
  };

  std::vector<ResourceLimit> resources;  // by RLIMIT_ number
  std::int32_t niceness = 0;
  std::vector<std::uint32_t> cpus;  // empty if they are not known

  static ProcessLimits current();

  // Comes as near to them as the system allows. Allocates nothing, so a new child may call it.
  // `present` has the resource limits that this process is known to have.
  [[nodiscard]] Denials impose(const std::vector<ResourceLimit>& present = {}) const noexcept;

  static auto fields(auto& self) { return std::tie(self.resources, self.niceness, self.cpus); }
};

// The machine's, or what this process's cgroup allows if that is less.
std::uint64_t host_memory_bytes();
// How much of that could be taken now.
std::uint64_t free_host_memory_bytes();

// "niceness", "ulimit -n".
std::vector<std::string> names_of(const ProcessLimits::Denials& denials);

}  // namespace gpuherd
