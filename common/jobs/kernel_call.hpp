// One call of a kernel, and which of its arrays' bytes go with which of its rows.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "gpuherd/common/jobs/argument.hpp"
#include "gpuherd/common/jobs/built_in.hpp"

namespace gpuherd {

// Of rows or bytes. `end` is not included.
struct Interval {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t size() const { return empty() ? 0 : end - begin; }
  [[nodiscard]] bool empty() const { return end <= begin; }
  [[nodiscard]] Interval within(Interval other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  [[nodiscard]] Interval joined_with(Interval other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
  bool operator==(const Interval&) const = default;
};

struct Geometry {
  // Threads per axis, x first. Without a grid, the kernel takes `first` and `count`.
  std::vector<std::uint64_t> grid;
  std::vector<std::uint64_t> block;
  std::uint64_t rows_per_block = 0;  // 0 for as many as a block has threads on the last axis
  std::uint32_t shared_bytes = 0;
  bool split = true;

  [[nodiscard]] bool has_grid() const { return !grid.empty(); }
  // Whether a launch may get only some of the grid's blocks.
  [[nodiscard]] bool is_cut() const { return split && has_grid(); }
  [[nodiscard]] std::uint64_t blocks(std::size_t axis) const {
    return ((grid[axis] - 1) / block[axis]) + 1;
  }
  [[nodiscard]] std::uint64_t threads_per_row() const;

  bool operator==(const Geometry&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.grid, self.block, self.rows_per_block, self.shared_bytes, self.split);
  }
};

// A scalar such as a count of iterations may decide the cost of a row, but only by its rough size.
std::uint64_t magnitude_of(const Scalar& scalar);

// Its rows are the threads on the grid's last axis, or without a grid those of its arrays.
struct KernelCall {
  std::string kernel;  // a built-in kernel's name, or the id of a KernelSource
  std::vector<BoundArgument> arguments;
  Geometry geometry;

  [[nodiscard]] bool is_built_in() const { return find_built_in(kernel) != nullptr; }
  [[nodiscard]] std::uint64_t rows() const;
  // Of the first array that is split.
  [[nodiscard]] Dtype element_type() const;
  // Both count the split arrays together.
  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] std::uint64_t row_bytes() const;
  [[nodiscard]] std::uint64_t bytes_in(Role role) const;
  [[nodiscard]] bool has(Role role) const;
  [[nodiscard]] bool uses_files() const;

  [[nodiscard]] std::uint64_t rows_per_block(const BoundArray& array) const;
  // The bytes of an array that some of the call's rows may write, and those that they may read.
  [[nodiscard]] Interval own_bytes(const BoundArray& array, Interval rows) const {
    return bytes_for(array, rows, 0);
  }
  [[nodiscard]] Interval held_bytes(const BoundArray& array, Interval rows) const {
    return bytes_for(array, rows, array.use.halo);
  }

  // Null for any other argument.
  [[nodiscard]] const BoundArray* array_at(std::size_t position) const {
    return std::get_if<BoundArray>(&arguments[position]);
  }
  template <class Visit>
  void for_each_array(Visit visit) const {
    for (const BoundArgument& argument : arguments) {
      if (const auto* array = std::get_if<BoundArray>(&argument)) visit(*array);
    }
  }
  // `visit` also gets the position.
  template <class Visit>
  void for_each_array_at(Visit visit) const {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (const BoundArray* array = array_at(i)) visit(i, *array);
    }
  }

  static auto fields(auto& self) { return std::tie(self.kernel, self.arguments, self.geometry); }

 private:
  [[nodiscard]] Interval bytes_for(const BoundArray& array, Interval rows,
                                   std::uint64_t halo) const;
};

}  // namespace gpuherd
