#pragma once

#include <cstdint>
#include <string>

namespace gpuherd {

// In order of preference.
enum class Api : std::uint8_t { cuda, opencl };

inline std::string name_of(Api api) {
  return api == Api::cuda ? "cuda" : "opencl";
}

}  // namespace gpuherd
