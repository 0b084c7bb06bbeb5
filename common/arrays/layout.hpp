#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpuherd/common/arrays/dtype.hpp"

namespace gpuherd {

using Shape = std::vector<std::uint64_t>;

// "(3, 4)", as Python writes it.
std::string format_shape(const Shape& shape);

// How an array lies in its file.
struct ArrayLayout {
  Dtype dtype = Dtype::float32;
  Shape shape;
  bool fortran_order = false;
  bool big_endian = false;
  std::uint64_t data_offset = 0;

  // Both throw for an array past kMaxArrayBytes.
  [[nodiscard]] std::uint64_t elements() const;
  [[nodiscard]] std::uint64_t bytes() const { return elements() * size_of(dtype); }

  bool operator==(const ArrayLayout&) const = default;
};

}  // namespace gpuherd
