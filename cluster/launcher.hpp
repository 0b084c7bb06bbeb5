// What MPI launchers, Slurm and torchrun tell a process about its place.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

struct LocalRank {
  std::string launcher;
  std::uint32_t rank = 0;
  std::optional<std::uint32_t> size;     // of this node; Flux does not say
  std::uint32_t gpus = 1;                // its share, whether or not it sees more
  std::uint32_t gpus_on_node = 0;        // that Slurm has given all ranks together; 0 if not known
  bool programs_choose_by_rank = false;  // as with torch.cuda.set_device(LOCAL_RANK)
};

// The innermost launcher wins, and all values are that one's. Nothing outside any launcher.
std::optional<LocalRank> find_local_rank(const Environment& environment);

// So that a program started from here does not take itself for a rank of this job.
Environment without_launcher_variables(Environment environment);

struct CpuAllocation {
  std::set<unsigned> cpus;
  bool shared = true;  // by all ranks of the node; or else this rank's own already
};

CpuAllocation find_cpu_allocation(const Environment& environment);
// Undoes the binding to one core or socket that Open MPI gives every rank by default.
void spread_over_allocation(const Environment& environment);

}  // namespace gpuherd
