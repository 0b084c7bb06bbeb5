#pragma once

#include "gpuherd/common/arrays/values.hpp"
#include "gpuherd/common/limits.hpp"

namespace gpuherd {

// Anything shorter fits into a core's own cache, and is copied plainly.
inline constexpr std::size_t kLeastStreamedBytes = 512 * kKiB;

// For bytes that this core will not read again: it writes them past the caches. memcpy does so only
// for far more than a lane's chunk, and sixteen lanes then take half as long again.
void copy_streaming(Bytes from, std::span<std::byte> to);

}  // namespace gpuherd
