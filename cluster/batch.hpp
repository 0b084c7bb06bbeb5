#pragma once

#include <optional>
#include <vector>

#include "gpuherd/cluster/head.hpp"

namespace gpuherd {

// One rank's part in working through a job file, MPI's start and end included. Only rank 0 gets the
// outcomes.
std::optional<std::vector<ClusterOutcome>> take_part_in_batch(
    const BatchOptions& options, const std::vector<std::string>& device_names);

}  // namespace gpuherd
