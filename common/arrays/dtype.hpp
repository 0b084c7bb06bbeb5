#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

enum class Dtype : std::uint8_t {
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
};

std::string name_of(Dtype dtype);
std::size_t size_of(Dtype dtype);
// NumPy's letter: 'i', 'u' or 'f'.
char kind_of(Dtype dtype);

std::optional<Dtype> dtype_of(char kind, std::size_t bytes);
// In any letter case; "double", "half" and "f32" work too.
std::optional<Dtype> parse_dtype(std::string_view name);
std::vector<std::string> dtype_names();

}  // namespace gpuherd
