// What a kernel is called with.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>

#include "gpuherd/common/arrays/layout.hpp"
#include "gpuherd/common/ids.hpp"

namespace gpuherd {

struct Scalar {
  Dtype dtype = Dtype::float32;
  std::uint64_t bits = 0;  // the value is in the low bytes

  static auto fields(auto& self) { return std::tie(self.dtype, self.bits); }
};

// `in` and `out` arrays are split by rows; every device gets all of a `whole` one.
enum class Role : std::uint8_t { in, out, whole };

struct FileArray {
  Role role = Role::in;
  std::string path;
  std::optional<Dtype> dtype;
  std::optional<Shape> shape;

  static auto fields(auto& self) { return std::tie(self.role, self.path, self.dtype, self.shape); }
};

// An input that is computed, not read: element i is i.
struct Sequence {
  std::uint64_t count = 0;
  Dtype dtype = Dtype::float32;

  static auto fields(auto& self) { return std::tie(self.count, self.dtype); }
};

using Argument = std::variant<Scalar, FileArray, Sequence>;

// An array by its place in something that has been shared: all that a worker knows of it.
struct BoundArray {
  enum class Storage : std::uint8_t { buffer, file, sequence };

  Role role = Role::in;
  Storage storage = Storage::buffer;
  ShareId share;
  std::uint64_t offset = 0;
  std::uint64_t rows = 0;
  std::uint64_t row_elements = 1;
  Dtype dtype = Dtype::float32;   // as the kernel sees it
  Dtype stored = Dtype::float32;  // as a file holds it
  bool big_endian = false;

  [[nodiscard]] std::uint64_t row_bytes() const { return row_elements * size_of(dtype); }
  [[nodiscard]] std::uint64_t bytes() const { return rows * row_bytes(); }
  [[nodiscard]] bool overlaps(const BoundArray& other) const {
    return share == other.share && offset < other.offset + other.bytes() &&
           other.offset < offset + bytes();
  }

  static auto fields(auto& self) {
    return std::tie(self.role, self.storage, self.share, self.offset, self.rows, self.row_elements,
                    self.dtype, self.stored, self.big_endian);
  }
};

using BoundArgument = std::variant<Scalar, BoundArray>;

}  // namespace gpuherd
