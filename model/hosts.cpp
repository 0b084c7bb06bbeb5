#include "gpuherd/model/hosts.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {

void check_host(const HostEntry& host) {
  constexpr std::size_t kLongestName = 255;
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("._-@:%").find(static_cast<char>(letter)) != std::string::npos;
  };
  const std::string& name = host.name;
  if (name.empty() || name.size() > kLongestName || name.starts_with('-') ||
      !std::ranges::all_of(name, is_allowed))
    fail("\"{}\" is no name of a host; give it as you would to ssh, as in gpu1 or me@gpu1",
         shortened(name, kLongestName));
  if (name == kLocalHost || name == kAllHosts)
    fail("\"{}\" has a meaning in a job's \"hosts\"; use another name", name);
  if (host.kind == HostEntry::Kind::allocation) fail("only gpuherd adds single allocations");
  if (host.most < 1 || host.most > kMaxHosts) fail("--max is from 1 to {}", kMaxHosts);
}

const char* name_of(HostStatus::State state) {
  constexpr std::array kNames{"up", "pending", "draining", "unreachable"};
  return kNames.at(static_cast<std::size_t>(state));
}

}  // namespace gpuherd
