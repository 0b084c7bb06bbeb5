// What `gpuherd bind` does, for a program that would rather call it. Needs no dispatcher and no
// MPI.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuherd/cluster/rank_plan.hpp"
#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

struct BindOptions {
  Policy policy = Policy::round_robin;
  std::optional<std::uint32_t> gpus;  // per rank: 1, or Slurm's --gpus-per-task
  std::vector<std::string> devices;   // empty for every visible GPU
  bool bind_cpus = true;
  bool hide_other_gpus = true;
  bool describe_devices = true;  // without, they may have only their names, which is quicker
  bool only_own_gpus = false;  // also under torchrun, whose programs expect to see all ranks' cards
};

struct Binding {
  RankPlacement placement;
  Environment environment;  // this process's, with the visibility variable and GPUHERD_DEVICES
};

// Finds this rank's place, and moves the process to its cores. Changes no variable.
Binding bind_this_rank(const BindOptions& options = {});

// For all ranks of this machine, or of the one that an hwloc XML file describes.
std::vector<RankPlacement> plan_binding(const BindOptions& options, std::uint32_t ranks,
                                        const std::optional<std::string>& topology_file);

}  // namespace gpuherd
