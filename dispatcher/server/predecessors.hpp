#pragma once

#include "gpuherd/dispatcher/store/store.hpp"

namespace gpuherd {

// `live` if the job runs a snapshot, and one that it has waited for ran without a snapshot after
// that was taken.
Predecessors predecessors_of(JobId id, const JobSpec& job, Store& store);

}  // namespace gpuherd
