#include "gpuherd/common/posix/socket.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

// An address holds only 107 bytes, so it names the folder by an open descriptor.
class Address {
 public:
  explicit Address(const std::string& path)
      : folder_(open(parent_of(path).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
    if (!folder_ && errno != ENOENT) fail_errno("cannot open {}", parent_of(path));
    address_.sun_family = AF_UNIX;
    fmt::format("/proc/self/fd/{}/{}", folder_.get(), file_name_of(path))
        .copy(address_.sun_path, sizeof address_.sun_path - 1);
  }

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

 private:
  Fd folder_;
  sockaddr_un address_{};
};

Fd new_socket(int flags) {
  Fd created(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (!created) fail_errno("cannot create a socket");
  return created;
}

Fd connected(Fd connection, const std::string& path) {
  const Address address(path);
  while (connect(connection.get(), address.get(), sizeof(sockaddr_un)) != 0) {
    if (errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN) return {};
    if (errno != EINTR) fail_errno("cannot connect to {}", path);
  }
  return connection;
}

std::optional<ucred> peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

}  // namespace

std::pair<Fd, Fd> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("cannot create a socket");
  }
  return {Fd(ends[0]), Fd(ends[1])};
}

Fd listen_at(const std::string& path, mode_t mode) {
  Fd listener = new_socket(SOCK_NONBLOCK);
  // Whoever finds no socket, if only for a moment, takes it that there is no arbiter.
  const std::string fresh = path + ".new";
  unlink(fresh.c_str());
  if (bind(listener.get(), Address(fresh).get(), sizeof(sockaddr_un)) != 0 ||
      chmod(fresh.c_str(), mode) != 0 || listen(listener.get(), SOMAXCONN) != 0 ||
      std::rename(fresh.c_str(), path.c_str()) != 0) {
    fail_errno("cannot listen at {}", path);
  }
  return listener;
}

Fd connect_to(const std::string& path) {
  return connected(new_socket(0), path);
}

Fd connect_at_once(const std::string& path) {
  return connected(new_socket(SOCK_NONBLOCK), path);
}

std::optional<uid_t> user_of_peer(int socket) {
  const std::optional<ucred> peer = peer_of(socket);
  return peer ? std::optional(peer->uid) : std::nullopt;
}

std::optional<pid_t> own_peer(int socket) {
  const std::optional<ucred> peer = peer_of(socket);
  return peer && peer->uid == geteuid() ? std::optional(peer->pid) : std::nullopt;
}

}  // namespace gpuherd
