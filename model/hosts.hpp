// The other machines whose devices a queue uses.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

// In a job's `hosts`.
inline constexpr std::string_view kLocalHost = "local";
inline constexpr std::string_view kAllHosts = "all";

struct HostEntry {
  // An entry of Slurm asks for allocations, and each of those is an entry too.
  enum class Kind : std::uint8_t { ssh, slurm, allocation };

  Kind kind = Kind::ssh;
  std::string name;
  std::vector<std::string> options;  // of ssh or sbatch
  std::string program;               // where gpuherd is there; empty if it is to be found
  Environment environment;           // of whoever added it
  std::chrono::milliseconds time{};  // of each allocation; 0 for the one that the user is in
  std::uint32_t most = 1;            // allocations at once
  // Of an allocation.
  std::string pool;
  std::string slurm_job;
  std::string slurm_node;  // given if the allocation is the user's own

  static auto fields(auto& self) {
    return std::tie(self.kind, self.name, self.options, self.program, self.environment, self.time,
                    self.most, self.pool, self.slurm_job, self.slurm_node);
  }
};

// Throws for one that ssh or Slurm could take for something else.
void check_host(const HostEntry& host);

struct HostStatus {
  enum class State : std::uint8_t { up, pending, draining, unreachable };

  std::string name;
  State state = State::pending;
  std::string reason;
  std::vector<Device> devices;
  bool lacks_program = false;  // of this version

  static auto fields(auto& self) {
    return std::tie(self.name, self.state, self.reason, self.devices, self.lacks_program);
  }
};

const char* name_of(HostStatus::State state);

}  // namespace gpuherd
