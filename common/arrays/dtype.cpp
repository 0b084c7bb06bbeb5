#include "gpuherd/common/arrays/dtype.hpp"

#include <array>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

struct Traits {
  Dtype dtype;
  char kind;
  std::size_t bytes;
  std::string_view name;
  std::string_view other_name;
};

// "float" and "int" are left out: they mean 32 bits in C and 64 in NumPy.
constexpr std::array<Traits, 16> kTraits{{
    {Dtype::int8, 'i', 1, "int8"},
    {Dtype::uint8, 'u', 1, "uint8"},
    {Dtype::int16, 'i', 2, "int16"},
    {Dtype::uint16, 'u', 2, "uint16"},
    {Dtype::int32, 'i', 4, "int32"},
    {Dtype::uint32, 'u', 4, "uint32"},
    {Dtype::int64, 'i', 8, "int64"},
    {Dtype::uint64, 'u', 8, "uint64"},
    {Dtype::float16, 'f', 2, "float16", "half"},
    {Dtype::float32, 'f', 4, "float32", "single"},
    {Dtype::float64, 'f', 8, "float64", "double"},
    {Dtype::boolean, 'b', 1, "bool"},
    {Dtype::bfloat16, 'V', 2, "bfloat16", "bf16"},
    {Dtype::complex64, 'c', 8, "complex64"},
    {Dtype::complex128, 'c', 16, "complex128"},
    {Dtype::record, 'V', 1, "record"},
}};

const Traits& traits_of(Dtype dtype) {
  return kTraits.at(static_cast<std::size_t>(dtype));
}

}  // namespace

std::string name_of(Dtype dtype) {
  return std::string(traits_of(dtype).name);
}

std::size_t size_of(Dtype dtype) {
  return traits_of(dtype).bytes;
}

char kind_of(Dtype dtype) {
  return traits_of(dtype).kind;
}

Dtype part_of(Dtype dtype) {
  if (kind_of(dtype) != 'c') return dtype;
  return dtype == Dtype::complex64 ? Dtype::float32 : Dtype::float64;
}

std::optional<Dtype> dtype_of(char kind, std::size_t bytes) {
  for (const Traits& traits : kTraits) {
    if (traits.kind == kind && traits.bytes == bytes) return traits.dtype;
  }
  return std::nullopt;
}

std::optional<Dtype> parse_dtype(std::string_view name) {
  const std::string lower = to_lower(trim(name));
  if (lower.empty()) return std::nullopt;
  for (const Traits& traits : kTraits) {
    const bool short_form = traits.kind == 'f' && lower == "f" + std::to_string(8 * traits.bytes);
    if (lower == traits.name || lower == traits.other_name || short_form) return traits.dtype;
  }
  return std::nullopt;
}

std::vector<std::string> dtype_names() {
  std::vector<std::string> names;
  names.reserve(kTraits.size());
  for (const Traits& traits : kTraits) names.emplace_back(traits.name);
  return names;
}

}  // namespace gpuherd
