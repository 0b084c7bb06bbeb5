// Typed access to bytes that need not be aligned.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>

#include "gpuherd/common/arrays/dtype.hpp"

namespace gpuherd {

template <class Value>
Value load(std::span<const std::byte> bytes, std::size_t index) {
  Value value{};
  std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
  return value;
}

template <class Value>
void store(std::span<std::byte> bytes, std::size_t index, Value value) {
  std::memcpy(&bytes[index * sizeof value], &value, sizeof value);
}

// Calls `use` with an integer of that size and signedness.
template <class Use>
void with_integer(std::size_t bytes, bool is_signed, Use use) {
  switch (bytes) {
    case 1:
      return is_signed ? use(std::int8_t{}) : use(std::uint8_t{});
    case 2:
      return is_signed ? use(std::int16_t{}) : use(std::uint16_t{});
    case 4:
      return is_signed ? use(std::int32_t{}) : use(std::uint32_t{});
    default:
      return is_signed ? use(std::int64_t{}) : use(std::uint64_t{});
  }
}

// Calls `use` with a number of that type or of its parts. An unsigned integer stands in for a type
// that C++ lacks.
template <class Use>
void with_number(Dtype dtype, Use use) {
  if (part_of(dtype) == Dtype::float32) return use(float{});
  if (part_of(dtype) == Dtype::float64) return use(double{});
  with_integer(size_of(dtype), kind_of(dtype) == 'i', use);
}

}  // namespace gpuherd
