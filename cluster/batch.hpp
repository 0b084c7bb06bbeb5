#pragma once

#include <vector>

#include "gpuherd/cluster/batch_options.hpp"

namespace gpuherd {

// One rank's part in working through a job file, MPI's start and end included. On rank 0 it calls
// `on_end` once the record is complete, which it also is after an interrupt. That gets the number
// of failures among the jobs that the batch's jobs have submitted.
void take_part_in_batch(const BatchOptions& options, const std::vector<std::string>& device_names,
                        const std::function<void(std::uint64_t)>& on_end);

}  // namespace gpuherd
