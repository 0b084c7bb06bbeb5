#pragma once

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// Carries out a dispatcher's orders for one device until that dispatcher has gone. It touches no
// driver before its first tile.
[[noreturn]] void serve_dispatcher(Fd channel_socket, Fd pulse);

}  // namespace gpuherd
