// The checks that need no device.
#pragma once

#include "gpuherd/cli/doctor/findings.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

// False if nothing can run.
bool check_kernel(Findings& findings);
bool check_state_folder(const StateFolder& folder, Findings& findings);

void check_lingering(Findings& findings);
void check_arbiter(Findings& findings);
// Of the other installations that a user's commands and Python would find.
void check_other_versions(Findings& findings);

}  // namespace gpuherd
