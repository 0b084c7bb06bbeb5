// A state folder has one dispatcher: the process that holds its lock.
#pragma once

#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

// Empty if another dispatcher holds it.
Fd try_lock(const StateFolder& folder);
// Has that one leave first. Its commands go on, and its clients come over.
Fd take_lock_over(const StateFolder& folder);

}  // namespace gpuherd
