#include "gpuherd/common/arrays/values.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "gpuherd/common/arrays/elements.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// Of the largest magnitude.
constexpr double kFloat32Tolerance = 1e-3;
constexpr double kFloat64Tolerance = 1e-9;

template <class Number>
Number identity(Reduction op) {
  using Limits = std::numeric_limits<Number>;
  if (op == Reduction::sum) return 0;
  if constexpr (Limits::has_infinity)
    return op == Reduction::min ? Limits::infinity() : -Limits::infinity();
  return op == Reduction::min ? Limits::max() : Limits::min();
}

template <class Number>
TypedNumber typed(Dtype dtype, Number value) {
  TypedNumber number;
  number.dtype = part_of(dtype);
  store(std::as_writable_bytes(std::span(&number.bits, 1)), 0, value);
  return number;
}

template <class Number>
Number combined(Reduction op, Number one, Number other) {
  if (op == Reduction::sum) {
    if constexpr (std::is_floating_point_v<Number>) return one + other;
    return static_cast<Number>(static_cast<std::uint64_t>(one) + static_cast<std::uint64_t>(other));
  }
  const bool is_better = op == Reduction::min ? other < one : other > one;
  return is_better || std::isnan(other) ? other : one;
}

}  // namespace

bool is_filled_with(Bytes bytes, std::byte value) {
  return bytes.empty() || (bytes[0] == value && std::memcmp(bytes.data(), bytes.subspan(1).data(),
                                                            bytes.size() - 1) == 0);
}

std::string name_of(Reduction op) {
  return std::array{"sum", "min", "max"}.at(static_cast<std::size_t>(op));
}

std::optional<Reduction> parse_reduction(std::string_view name) {
  for (const Reduction op : {Reduction::sum, Reduction::min, Reduction::max}) {
    if (to_lower(name) == name_of(op)) return op;
  }
  return std::nullopt;
}

bool is_plain_number(Dtype dtype) {
  return dtype <= Dtype::float64 && dtype != Dtype::float16;
}

std::optional<TypedNumber> TypedNumber::parse(std::string_view text) {
  const auto parsed = [&](auto value) -> std::optional<TypedNumber> {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    return error == std::errc{} && end == text.end() ? std::optional(TypedNumber(value))
                                                     : std::nullopt;
  };
  if (const auto whole = text.starts_with('-') ? parsed(std::int64_t{}) : parsed(std::uint64_t{}))
    return whole;
  return parsed(double{});
}

// A long double holds every 64-bit integer.
long double TypedNumber::value() const {
  long double result = 0;
  with_number(dtype, [&]<class Number>(Number) {
    result = load<Number>(std::as_bytes(std::span(&bits, 1)), 0);
  });
  return result;
}

std::optional<TypedNumber> TypedNumber::as(Dtype other) const {
  const long double value = this->value();
  std::optional<TypedNumber> converted;
  with_number(other, [&]<class Number>(Number) {
    using Limits = std::numeric_limits<Number>;
    const bool is_in_range = value >= Limits::lowest() && value <= Limits::max();
    if (Limits::is_integer ? is_in_range && value == std::trunc(value)
                           : is_in_range || std::isinf(value))
      converted = typed(other, static_cast<Number>(value));
  });
  return converted;
}

TypedNumber identity_of(Dtype dtype, Reduction op) {
  TypedNumber result;
  with_number(dtype, [&]<class Number>(Number) { result = typed(dtype, identity<Number>(op)); });
  return result;
}

void fill_with(Dtype dtype, TypedNumber value, std::span<std::byte> values) {
  const std::size_t parts = size_of(dtype) / size_of(part_of(dtype));
  with_integer(size_of(part_of(dtype)), false, [&]<class Word>(Word) {
    for (std::size_t i = 0; i < values.size() / sizeof(Word); ++i)
      store(values, i, static_cast<Word>(i % parts == 0 ? value.bits : 0));
  });
}

std::uint64_t count_of(TypedNumber value, Bytes values) {
  std::uint64_t count = 0;
  with_integer(size_of(value.dtype), false, [&]<class Word>(Word) {
    for (std::size_t i = 0; i < values.size() / sizeof(Word); ++i)
      count += load<Word>(values, i) == static_cast<Word>(value.bits) ? 1 : 0;
  });
  return count;
}

void combine(Dtype dtype, Reduction op, std::span<std::byte> totals, Bytes more) {
  with_number(dtype, [&]<class Number>(Number) {
    for (std::size_t i = 0; i < more.size() / sizeof(Number); ++i)
      store(totals, i, combined(op, load<Number>(totals, i), load<Number>(more, i)));
  });
}

bool are_all_magnitudes_below(Dtype dtype, Bytes values, double limit) {
  bool all = true;
  with_number(dtype, [&]<class Number>(Number) {
    for (std::size_t i = 0; all && i < values.size() / sizeof(Number); ++i)
      all = std::abs(static_cast<double>(load<Number>(values, i))) < limit;
  });
  return all;
}

std::uint64_t bits_of_number(Dtype dtype, std::uint64_t number) {
  std::uint64_t bits = 0;
  with_number(dtype, [&]<class Number>(Number) {
    store(std::as_writable_bytes(std::span(&bits, 1)), 0, static_cast<Number>(number));
  });
  return bits;
}

double tolerance_of(Dtype dtype, Bytes values) {
  const Dtype part = part_of(dtype);
  if (part != Dtype::float32 && part != Dtype::float64) return 0;
  double largest = 0;
  with_number(dtype, [&]<class Number>(Number) {
    for (std::size_t i = 0; i < values.size() / sizeof(Number); ++i) {
      const double magnitude = std::abs(static_cast<double>(load<Number>(values, i)));
      if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
    }
  });
  return largest * (part == Dtype::float32 ? kFloat32Tolerance : kFloat64Tolerance);
}

std::optional<Difference> first_difference(Dtype dtype, Bytes one, Bytes other, double tolerance) {
  std::optional<Difference> found;
  if (one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0) return found;
  const bool is_number = is_plain_number(part_of(dtype));
  with_number(dtype, [&]<class Number>(Number) {
    const auto text = [&](Number value) {
      return is_number ? fmt::format("{}", value)
                       : fmt::format("{:#x}", static_cast<std::uint64_t>(value));
    };
    for (std::size_t i = 0; !found && i < one.size() / sizeof(Number); ++i) {
      const auto left = load<Number>(one, i);
      const auto right = load<Number>(other, i);
      const bool is_near =
          std::abs(static_cast<double>(left) - static_cast<double>(right)) < tolerance;
      if (left != right && !is_near && !(std::isnan(left) && std::isnan(right)))
        found = {i * sizeof(Number) / size_of(dtype), text(left), text(right)};
    }
  });
  return found;
}

}  // namespace gpuherd
