#pragma once

#include <optional>
#include <string>
#include <utility>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

std::pair<Fd, Fd> socket_pair();

// These two take paths of any length. A stale socket file is replaced.
Fd listen_at(const std::string& path);
// Empty if nobody listens there.
Fd connect_to(const std::string& path);

// The process at the other end; nothing if it is another user's.
std::optional<pid_t> own_peer(int socket);

}  // namespace gpuherd
