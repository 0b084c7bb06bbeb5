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

}  // namespace

std::pair<Fd, Fd> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("cannot create a socket");
  }
  return {Fd(ends[0]), Fd(ends[1])};
}

Fd listen_at(const std::string& path) {
  Fd listener = new_socket(SOCK_NONBLOCK);
  unlink(path.c_str());
  if (bind(listener.get(), Address(path).get(), sizeof(sockaddr_un)) != 0 ||
      chmod(path.c_str(), 0600) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    fail_errno("cannot listen at {}", path);
  }
  return listener;
}

Fd connect_to(const std::string& path) {
  Fd connection = new_socket(0);
  const Address address(path);
  while (connect(connection.get(), address.get(), sizeof(sockaddr_un)) != 0) {
    if (errno == ENOENT || errno == ECONNREFUSED) return {};
    if (errno != EINTR) fail_errno("cannot connect to {}", path);
  }
  return connection;
}

std::optional<pid_t> own_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  const bool known = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
  return known && peer.uid == geteuid() ? std::optional(peer.pid) : std::nullopt;
}

}  // namespace gpuherd
