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
  boolean,
  bfloat16,
  complex64,
  complex128,
  record,  // counted in bytes, which only the kernel can make sense of
};

std::string name_of(Dtype dtype);
std::size_t size_of(Dtype dtype);
// NumPy's letter: 'i', 'u', 'f', 'b', 'c', or 'V' for a type that it does not know.
char kind_of(Dtype dtype);
// Of a complex type's two halves; any other type is its own.
Dtype part_of(Dtype dtype);

std::optional<Dtype> dtype_of(char kind, std::size_t bytes);
// In any letter case; "double", "half" and "f32" work too.
std::optional<Dtype> parse_dtype(std::string_view name);
std::vector<std::string> dtype_names();

}  // namespace gpuherd
