// Arithmetic on the host, for arrays whose type is known only at run time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>

#include "gpuherd/common/arrays/dtype.hpp"

namespace gpuherd {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(const std::string& values) {
  return std::as_bytes(std::span(values));
}
inline std::span<std::byte> writable_bytes_of(std::string& values) {
  return std::as_writable_bytes(std::span(values));
}

// Not std::ranges::copy, which in GCC 12 moves constant bytes one at a time.
inline void copy_bytes(Bytes from, std::span<std::byte> to) {
  std::copy_n(from.data(), from.size(), to.data());
}

bool is_filled_with(Bytes bytes, std::byte value);

enum class Reduction : std::uint8_t { sum, min, max };

std::string name_of(Reduction op);
std::optional<Reduction> parse_reduction(std::string_view name);

// Integers, float32 and float64.
bool is_plain_number(Dtype dtype);

// One plain number, in the low bytes of a word.
struct TypedNumber {
  Dtype dtype = Dtype::int64;
  std::uint64_t bits = 0;

  TypedNumber() = default;
  template <class Value>
    requires std::is_arithmetic_v<Value>
  // NOLINTNEXTLINE(google-explicit-constructor): so that `.start = 0` can be written
  TypedNumber(Value value) {
    if constexpr (std::is_floating_point_v<Value>) {
      dtype = Dtype::float64;
      bits = std::bit_cast<std::uint64_t>(static_cast<double>(value));
    } else {
      dtype = std::is_signed_v<Value> ? Dtype::int64 : Dtype::uint64;
      bits = static_cast<std::uint64_t>(value);
    }
  }
  // A whole number stays exact.
  static std::optional<TypedNumber> parse(std::string_view text);

  // Nothing if that type cannot hold it.
  [[nodiscard]] std::optional<TypedNumber> as(Dtype other) const;
  [[nodiscard]] long double value() const;
  bool operator==(const TypedNumber&) const = default;

  static auto fields(auto& self) { return std::tie(self.dtype, self.bits); }
};

// What a reduction leaves as it is. Of a complex type, that of its parts.
TypedNumber identity_of(Dtype dtype, Reduction op);

// These take plain numbers, and complex ones by their parts. Sums of integers wrap around.
void fill_with(Dtype dtype, TypedNumber value, std::span<std::byte> values);
void combine(Dtype dtype, Reduction op, std::span<std::byte> totals, Bytes more);
bool are_all_magnitudes_below(Dtype dtype, Bytes values, double limit);
std::uint64_t count_of(TypedNumber value, Bytes values);
// As the low bytes of a word.
std::uint64_t bits_of_number(Dtype dtype, std::uint64_t number);

// How far floats may be from these after their sums were made in another order. 0 for other types.
double tolerance_of(Dtype dtype, Bytes values);

struct Difference {
  std::uint64_t element = 0;
  std::string one;
  std::string other;
};

// For any type. A NaN equals any other NaN.
std::optional<Difference> first_difference(Dtype dtype, Bytes one, Bytes other, double tolerance);

}  // namespace gpuherd
