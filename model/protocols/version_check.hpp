// A dispatcher talks only to clients and helper programs of exactly its own version.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpuherd {

// Raise it whenever a message changes, so that two builds between releases differ too.
inline constexpr std::uint32_t kProtocolVersion = 17;

// Such as "0.2.0+8".
std::string exact_version();

// Throws unless the two are the same, and says what to do. `other` is, say, "this client".
void check_versions(std::string_view dispatchers, std::string_view others, std::string_view other);

}  // namespace gpuherd
