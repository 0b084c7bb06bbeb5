#include "gpuherd/agent/process/keeper/port.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <fmt/core.h>

namespace gpuherd {
namespace {

// Below those that Linux gives to outgoing connections, and below torch.distributed's default.
constexpr int kFirstPort = 20'000;
constexpr int kPorts = 9'000;

bool is_free(std::uint16_t port) {
  const Fd probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  return bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

Fd reserve(std::uint16_t port) {
  Fd name(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to(address.sun_path + 1, "gpuherd-port-{}", port);
  if (bind(name.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    name.reset();
  shutdown(name.get(), SHUT_RDWR);
  return name;
}

}  // namespace

std::uint16_t Port::take() {
  if (reservation_ && is_free(number_)) return number_;
  constexpr int kMostTries = 500;
  const int start = reservation_ ? number_ - kFirstPort : getpid();
  for (int tries = 1; tries <= kMostTries; ++tries) {
    number_ = static_cast<std::uint16_t>(kFirstPort + ((start + tries) % kPorts));
    reservation_ = reserve(number_);
    if (reservation_ && is_free(number_)) return number_;
  }
  reservation_.reset();
  return 0;
}

}  // namespace gpuherd
