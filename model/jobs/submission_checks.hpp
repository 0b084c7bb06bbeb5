#pragma once
// A library's user builds requests by hand, so nothing that a job file's reader checks is assumed.
// These throw. They need nothing else, and so can run on any thread.

#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

void check_job(const JobSpec& job, bool foreground);
void check_shape(const Submit& request);

// A mask would take the job off the card that is booked for it.
[[noreturn]] void refuse_mask(const std::string& variable);
// bash would make two words of {a:1,b:2}.
void refuse_bare_dictionary(const std::string& text);

}  // namespace gpuherd
