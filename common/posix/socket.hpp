#pragma once

#include <string>
#include <utility>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

std::pair<Fd, Fd> socket_pair();

// These two take paths of any length. A stale socket file is replaced.
Fd listen_at(const std::string& path);
// Empty if nobody listens there.
Fd connect_to(const std::string& path);

bool peer_is_this_user(int socket);

}  // namespace gpuherd
