// What a kernel is called with.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>

#include "gpuherd/common/arrays/intervals.hpp"
#include "gpuherd/common/arrays/layout.hpp"
#include "gpuherd/common/arrays/values.hpp"
#include "gpuherd/model/ids.hpp"

namespace gpuherd {

struct Scalar {
  Dtype dtype = Dtype::float32;
  std::uint64_t bits = 0;  // the value is in the low bytes

  std::string wide;      // in its place, for a vector, a struct or a complex128
  bool is_step = false;  // the number of the repeat, among steps

  [[nodiscard]] Bytes bytes() const {
    return wide.empty() ? std::as_bytes(std::span(&bits, 1)).first(size_of(dtype)) : bytes_of(wide);
  }
  static Scalar of(Dtype dtype, Bytes value) {
    Scalar scalar{dtype};
    if (value.size() != size_of(dtype) || value.size() > sizeof bits)
      scalar.wide.resize(value.size());
    std::ranges::copy(value, scalar.wide.empty() ? reinterpret_cast<std::byte*>(&scalar.bits)
                                                 : writable_bytes_of(scalar.wide).data());
    return scalar;
  }

  static auto fields(auto& self) {
    return std::tie(self.dtype, self.bits, self.wide, self.is_step);
  }
};

// For an OpenCL `local` parameter.
struct LocalMemory {
  std::uint32_t bytes = 0;

  static auto fields(auto& self) { return std::tie(self.bytes); }
};

// `in`, `out` and `inout` arrays are split by rows; every device has all of the others.
enum class Role : std::uint8_t { in, out, whole, inout, reduce };

inline constexpr std::array<std::string_view, 5> kRoleNames{"in", "out", "whole", "inout",
                                                            "reduce"};

inline std::string name_of(Role role) {
  return std::string(kRoleNames.at(static_cast<std::size_t>(role)));
}
inline bool is_split(Role role) {
  return role != Role::whole && role != Role::reduce;
}
inline bool is_read(Role role) {
  return role != Role::out && role != Role::reduce;
}
inline bool is_written(Role role) {
  return role != Role::in && role != Role::whole;
}

// What a job says of an array beside its role.
struct ArrayUse {
  std::uint64_t halo = 0;
  std::uint64_t rows_per_block = 0;  // 0 for that of the job
  Reduction op = Reduction::sum;
  bool wrap = false;
  std::optional<std::uint64_t> first_row;
  std::uint32_t axis = 0;
  std::optional<TypedNumber> start;

  bool operator==(const ArrayUse&) const = default;

  static auto fields(auto& self) {
    return std::tie(self.halo, self.rows_per_block, self.op, self.wrap, self.first_row, self.axis,
                    self.start);
  }
};

// An array as it is cut. Each index of the axes before the one that is cut is a plane, and each
// plane has all of the rows.
struct Planes {
  std::uint64_t count = 1;
  std::uint64_t rows = 0;
  std::uint64_t row_bytes = 0;
};

struct FileArray {
  Role role = Role::in;
  std::string path;
  std::optional<Dtype> dtype;
  std::optional<Shape> shape;

  ArrayUse use;
  std::optional<std::uint64_t> offset;
  std::string to;                     // where an `inout` array is written, if not back
  std::optional<std::uint32_t> like;  // the earlier argument that gives it its shape and type
  // What it holds if it is raw, whatever its name says. Jobs of queue format 5 have this.
  std::optional<Dtype> raw_dtype;

  // Either may be empty. An `in` array without a path is zeros.
  [[nodiscard]] std::string read_from() const { return is_read(role) ? path : ""; }
  [[nodiscard]] std::string written_to() const {
    if (!is_written(role)) return "";
    return to.empty() ? path : to;
  }

  static auto fields(auto& self) {
    return std::tie(self.role, self.path, self.dtype, self.shape, self.use, self.offset, self.to,
                    self.like, self.raw_dtype);
  }
};

// An input that is computed, not read: element i is i.
struct Sequence {
  std::uint64_t count = 0;
  Dtype dtype = Dtype::float32;

  static auto fields(auto& self) { return std::tie(self.count, self.dtype); }
};

using Argument = std::variant<Scalar, FileArray, Sequence, LocalMemory>;

// An array by its place in something that has been shared: all that a worker knows of it.
struct BoundArray {
  enum class Storage : std::uint8_t {
    buffer,
    file,
    sequence,
    zeros,
    named,  // in a step: `share` is its position among the job's arrays, and no rows stand for its
            // own
  };

  Role role = Role::in;
  Storage storage = Storage::buffer;
  ShareId share;
  std::uint64_t offset = 0;
  std::uint64_t rows = 0;
  std::uint64_t row_elements = 1;
  Dtype dtype = Dtype::float32;   // as the kernel sees it
  Dtype stored = Dtype::float32;  // as a file holds it
  bool big_endian = false;
  ArrayUse use;
  // Where an `inout` array is written. What it is read from stays, for a tile that is run again.
  ShareId to_share;
  std::uint64_t to_offset = 0;
  Shape shape;  // may be left out unless it is cut along a later axis
  // For an `out` buffer whose parameter the kernel may read; see parameter_reads.hpp.
  bool may_be_read = false;

  [[nodiscard]] bool is_shared() const { return storage <= Storage::file; }
  [[nodiscard]] BoundArray as_written() const {
    if (role != Role::inout) return *this;
    return {Role::out, storage, to_share, to_offset, rows, row_elements, dtype, dtype};
  }

  [[nodiscard]] std::uint64_t row_bytes() const { return row_elements * size_of(dtype); }
  [[nodiscard]] std::uint64_t bytes() const { return rows * row_bytes(); }
  [[nodiscard]] Interval bytes_of_rows(Interval some) const {
    return {some.begin * row_bytes(), some.end * row_bytes()};
  }
  [[nodiscard]] Planes planes() const {
    if (use.axis == 0) return {1, rows, row_bytes()};
    Planes cut{1, shape.at(use.axis)};
    for (std::size_t axis = 0; axis < use.axis; ++axis) cut.count *= shape[axis];
    if (bytes() > 0) cut.row_bytes = bytes() / cut.count / cut.rows;
    return cut;
  }
  // Where a `reduce` array starts, for some rows. A sum counts its `start` only once.
  [[nodiscard]] TypedNumber start_for(Interval some) const {
    const bool counts = use.op != Reduction::sum || (some.begin == 0 && !some.empty());
    return use.start && counts ? *use.start : identity_of(dtype, use.op);
  }
  [[nodiscard]] bool overlaps(const BoundArray& other) const {
    return share == other.share && offset < other.offset + other.bytes() &&
           other.offset < offset + bytes();
  }

  static auto fields(auto& self) {
    return std::tie(self.role, self.storage, self.share, self.offset, self.rows, self.row_elements,
                    self.dtype, self.stored, self.big_endian, self.use, self.to_share,
                    self.to_offset, self.shape, self.may_be_read);
  }
};

// An argument that sets a `__constant__` variable in CUDA, and is a parameter of that name in
// OpenCL.
struct Constant {
  std::string name;
  std::uint32_t position = 0;

  auto operator<=>(const Constant&) const = default;

  static auto fields(auto& self) { return std::tie(self.name, self.position); }
};

using BoundArgument = std::variant<Scalar, BoundArray, LocalMemory>;

inline bool is_step_number(const BoundArgument& argument) {
  const auto* scalar = std::get_if<Scalar>(&argument);
  return scalar != nullptr && scalar->is_step;
}

}  // namespace gpuherd
