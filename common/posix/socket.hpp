#pragma once

#include <optional>
#include <string>
#include <utility>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

std::pair<Fd, Fd> socket_pair();

// These three take paths of any length. A stale socket file is replaced.
Fd listen_at(const std::string& path, mode_t mode = 0600);
// Empty if nobody listens there.
Fd connect_to(const std::string& path);
// Also empty if too many wait there already.
Fd connect_at_once(const std::string& path);

// Who made the other end, by the kernel's word.
std::optional<uid_t> user_of_peer(int socket);
// The process at the other end; nothing if it is another user's.
std::optional<pid_t> own_peer(int socket);

}  // namespace gpuherd
