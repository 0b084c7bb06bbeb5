// What a command cannot be meant to do. Each function throws an Error with the remedy.
#pragma once

#include <string>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// A mask would take the job off the card that is booked for it.
void refuse_typed_mask(const CommandWork& work);
// A mask, a bare dictionary, and a string that does nothing or lacks the file that it sources.
void refuse_mistakes(const CommandWork& work, bool waits_for_others);

}  // namespace gpuherd
