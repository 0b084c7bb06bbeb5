#pragma once

#include <cstdint>

namespace gpuherd {

// Single-precision cores in one multiprocessor of that compute capability. No API reports it.
constexpr std::uint32_t cores_per_multiprocessor(int major, int minor) {
  if (major == 1) return 8;
  if (major == 2) return minor == 0 ? 32 : 48;
  if (major == 3) return 192;
  if (major == 7 || (minor == 0 && (major == 6 || major == 8))) return 64;
  return 128;
}

}  // namespace gpuherd
