#pragma once

#include <cstdint>

namespace gpuherd {

// Frees the middle of a log that has grown too large. Returns the bytes that it takes.
std::uint64_t trim_log(int file, std::uint64_t most_bytes);

}  // namespace gpuherd
