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
  // Of records: their size, and their type as a .npy header spells it.
  std::uint64_t record_bytes = 1;
  std::string record_type;
  bool has_utf8_names = false;  // or else Latin-1

  [[nodiscard]] std::uint64_t element_bytes() const {
    return dtype == Dtype::record ? record_bytes : size_of(dtype);
  }

  // Both throw for an array past kMaxArrayBytes.
  [[nodiscard]] std::uint64_t elements() const;
  [[nodiscard]] std::uint64_t bytes() const { return elements() * element_bytes(); }

  bool operator==(const ArrayLayout&) const = default;
};

}  // namespace gpuherd
