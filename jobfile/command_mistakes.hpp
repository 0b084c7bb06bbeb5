// What a command cannot be meant to do. Each function throws an Error with the remedy.
#pragma once

#include <string>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// A mask would take the job off the card that is booked for it.
void refuse_typed_mask(const CommandWork& work);
[[noreturn]] void refuse_mask(const std::string& variable);
// bash would make two words of {a:1,b:2}.
void refuse_bare_dictionary(const std::string& text);
// Both of those, and a string that does nothing or goes on without the file that it sources.
void refuse_mistakes(const CommandWork& work, bool waits_for_others);

}  // namespace gpuherd
