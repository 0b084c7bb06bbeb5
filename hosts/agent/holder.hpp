#pragma once

#include "gpuherd/hosts/allocation_folder.hpp"

namespace gpuherd {

// What a Slurm allocation runs: it keeps a dispatcher alive there, whether or not anybody is linked
// to it. It ends the jobs in time for their grace, and leaves when it has been forgotten.
void hold_allocation(const AllocationFolder& folder);

}  // namespace gpuherd
