// How an agent takes over from the login that has started it.
#pragma once

#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// The variables that the user's login shell sets. ssh gives a command hardly any.
Environment login_environment();

// A socket that stands for standard input and output, which may be pipes. Nothing else reaches
// those from now on.
Fd take_over_streams();

}  // namespace gpuherd
