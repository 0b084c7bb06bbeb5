#pragma once
// A library's user builds requests by hand, so nothing that a job file's reader checks is assumed.
// These throw. They need nothing else, and so can run on any thread.

#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

void check_job(const JobSpec& job, bool foreground);
void check_shape(const Submit& request);

}  // namespace gpuherd
