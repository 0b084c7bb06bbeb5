#include "gpuherd/hosts/host_protocol.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/places.hpp"
#include "gpuherd/model/protocols/wire_enums.hpp"

namespace gpuherd {

template <>
inline constexpr auto kLastValue<Wish::Kind> = Wish::Kind::end;
template <>
inline constexpr auto kLastValue<FilePiece::Kind> = FilePiece::Kind::link;

GPUHERD_ON_THE_WIRE(ToAgent);
GPUHERD_ON_THE_WIRE(FromAgent);
GPUHERD_ON_THE_WIRE(HostRecords);

const std::string& checked_token(const std::string& token) {
  constexpr std::size_t kLongest = 100;
  if (token.empty() || token.size() > kLongest ||
      token.find_first_not_of("0123456789abcdef-") != std::string::npos)
    fail("a message has a malformed name in it");
  return token;
}

std::string machine_name() {
  return host_name() + " " + std::string(trim(read_file("/proc/sys/kernel/random/boot_id", kKiB)));
}

std::vector<std::string> network_addresses() {
  std::vector<std::string> addresses;
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return addresses;
  for (const ifaddrs* one = all; one != nullptr; one = one->ifa_next) {
    std::array<char, NI_MAXHOST> text{};
    if (one->ifa_addr != nullptr && one->ifa_addr->sa_family == AF_INET &&
        (one->ifa_flags & IFF_UP) != 0 &&
        getnameinfo(one->ifa_addr, sizeof(sockaddr_in), text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0)
      addresses.emplace_back(text.data());
  }
  freeifaddrs(all);
  return addresses;
}

}  // namespace gpuherd
