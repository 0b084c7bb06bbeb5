#include "gpuherd/hosts/host_protocol.hpp"

#include <fcntl.h>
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

std::string checked_token(std::string token) {
  constexpr std::size_t kLongest = 100;
  if (token.empty() || token.size() > kLongest ||
      token.find_first_not_of("0123456789abcdef-") != std::string::npos)
    fail("a message has a malformed name in it");
  return token;
}

constexpr std::string_view kProofPrefix = ".gpuherd-proof-";

std::string new_proof_in(const std::string& folder) {
  return path_under(folder, std::string(kProofPrefix) + random_token());
}

std::string make_proof(const std::string& path) {
  std::string secret = random_token();
  write_at(open_file(path, O_WRONLY | O_CREAT | O_EXCL).get(), std::as_bytes(std::span(secret)), 0,
           path);
  return secret;
}

std::string read_proof(const std::string& path) try {
  if (!file_name_of(path).starts_with(kProofPrefix)) return "";
  // NFS hides a new file for a while, unless its folder is listed.
  if (!file_exists(path)) std::ignore = list_folder(parent_of(path));
  return read_file(path, kKiB);
} catch (const Error&) {
  return "";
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
