// Where a helper program finds what the dispatcher passed it.
#pragma once

namespace gpuherd {

inline constexpr int kChannelDescriptor = 3;
// A worker's pulse socket, or a keeper's record file.
inline constexpr int kSecondDescriptor = 4;

}  // namespace gpuherd
