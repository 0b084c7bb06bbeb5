#pragma once

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// Throws for a command that starts a container with other cards than the job's.
void refuse_typed_container(const CommandWork& work);

}  // namespace gpuherd
