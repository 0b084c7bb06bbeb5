// What a process needs to know of the Slurm allocation that it may be in.
#pragma once

#include <chrono>
#include <optional>

#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

// Nothing outside Slurm, and without a time limit.
std::optional<std::chrono::seconds> time_left_in_allocation(const Environment& environment);

// Makes this node look like the whole allocation, so that a job's `mpirun` stays on it.
Environment with_this_node_alone(Environment environment, std::uint32_t cores);

}  // namespace gpuherd
