// One call of a kernel, and which of its arrays' bytes go with which of its rows.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "gpuherd/common/arrays/intervals.hpp"
#include "gpuherd/model/jobs/argument.hpp"
#include "gpuherd/model/jobs/built_in.hpp"

namespace gpuherd {

// Unless it is stated, a grid is split if it has a `halo` or `rows_per_block`, and a kernel that
// takes `first` and `count` always.
enum class Split : std::uint8_t { no, yes, unstated };

struct Geometry {
  // Threads per axis, x first. Without a grid, the kernel takes `first` and `count`.
  std::vector<std::uint64_t> grid;
  std::vector<std::uint64_t> block;
  std::uint64_t rows_per_block = 0;  // 0 for as many as a block has threads on the last axis
  std::uint32_t shared_bytes = 0;
  Split split = Split::unstated;
  // The job gave no `block`, so OpenCL runs no work-items beyond the grid.
  bool is_exact = false;

  [[nodiscard]] bool has_grid() const { return !grid.empty(); }
  // For a call that has been completed.
  [[nodiscard]] bool is_split() const {
    return split == Split::yes || (split == Split::unstated && !has_grid());
  }
  // Whether a launch may get only some of the grid's blocks.
  [[nodiscard]] bool is_cut() const { return is_split() && has_grid(); }
  [[nodiscard]] std::uint64_t blocks(std::size_t axis) const {
    return ((grid[axis] - 1) / block[axis]) + 1;
  }
  [[nodiscard]] std::uint64_t threads_per_row() const;

  bool operator==(const Geometry&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.grid, self.block, self.rows_per_block, self.shared_bytes, self.split,
                    self.is_exact);
  }
};

// A scalar such as a count of iterations may decide the cost of a row, but only by its rough size.
std::uint64_t magnitude_of(const Scalar& scalar);

// Its rows are the threads on the grid's last axis, or without a grid those of its arrays.
struct KernelCall {
  std::string kernel;  // a built-in kernel's name, or the id of a KernelSource
  std::vector<BoundArgument> arguments;
  Geometry geometry;
  std::vector<Constant> constants;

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
  // Whether some rows of an array lie in many pieces, since it is cut along a later axis.
  [[nodiscard]] bool has_planes() const;
  // Null for an argument that is no constant.
  [[nodiscard]] const Constant* constant_at(std::size_t position) const;
  // Such as "argument 2".
  [[nodiscard]] std::string name_at(std::size_t position) const;

  [[nodiscard]] std::uint64_t rows_per_block(const BoundArray& array) const;
  // The bytes of an array that some of the call's rows may write, and those that they may read.
  [[nodiscard]] Intervals own_bytes(const BoundArray& array, Interval rows) const {
    return bytes_for(array, rows, 0);
  }
  [[nodiscard]] Intervals held_bytes(const BoundArray& array, Interval rows) const {
    return bytes_for(array, rows, array.use.halo);
  }

  // Those of an array with a `first_row` that go with no thread.
  [[nodiscard]] Intervals ghost_bytes(const BoundArray& array) const;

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

  static auto fields(auto& self) {
    return std::tie(self.kernel, self.arguments, self.geometry, self.constants);
  }

 private:
  [[nodiscard]] std::uint64_t row_at(const BoundArray& array, std::uint64_t thread) const;
  [[nodiscard]] Intervals rows_for(const BoundArray& array, Interval rows,
                                   std::uint64_t halo) const;
  [[nodiscard]] Intervals bytes_for(const BoundArray& array, Interval rows,
                                    std::uint64_t halo) const;
};

// Counted from 1, as users do.
std::string argument_name(std::size_t position);

}  // namespace gpuherd
