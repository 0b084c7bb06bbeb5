#include "gpuherd/common/jobs/kernel_call.hpp"

#include <cmath>

#include <boost/container_hash/hash.hpp>

#include "gpuherd/common/arrays/elements.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

const BoundArray& first_split_array(const KernelCall& call) {
  for (const BoundArgument& argument : call.arguments) {
    const auto* array = std::get_if<BoundArray>(&argument);
    if (array != nullptr && is_split(array->role)) return *array;
  }
  fail(R"(a kernel without a "grid" needs an "in", "out" or "inout" array to take its rows from)");
}

}  // namespace

std::uint64_t magnitude_of(const Scalar& scalar) {
  std::size_t magnitude = 0;
  with_number(scalar.dtype, [&]<class Number>(Number) {
    for (std::size_t i = 0; i < scalar.bytes().size() / sizeof(Number); ++i)
      boost::hash_combine(magnitude,
                          std::ilogb(static_cast<double>(load<Number>(scalar.bytes(), i))));
  });
  return magnitude;
}

std::uint64_t Geometry::threads_per_row() const {
  // No device holds more, and the product must not overflow.
  constexpr std::uint64_t kPlenty = std::uint64_t{1} << 30U;
  std::uint64_t threads = 1;
  for (std::size_t axis = 0; axis + 1 < grid.size(); ++axis)
    threads = std::min(threads * std::min(grid[axis], kPlenty), kPlenty);
  return threads;
}

std::uint64_t KernelCall::rows() const {
  return geometry.has_grid() ? geometry.grid.back() : first_split_array(*this).rows;
}

Dtype KernelCall::element_type() const {
  return first_split_array(*this).dtype;
}

std::uint64_t KernelCall::bytes() const {
  std::uint64_t bytes = 0;
  for_each_array(
      [&](const BoundArray& array) { bytes += is_split(array.role) ? array.bytes() : 0; });
  return bytes;
}

std::uint64_t KernelCall::row_bytes() const {
  if (geometry.has_grid()) return (bytes() + rows() - 1) / rows();
  std::uint64_t bytes = 0;
  for_each_array(
      [&](const BoundArray& array) { bytes += is_split(array.role) ? array.row_bytes() : 0; });
  return bytes;
}

std::uint64_t KernelCall::bytes_in(Role role) const {
  std::uint64_t bytes = 0;
  for_each_array([&](const BoundArray& array) { bytes += array.role == role ? array.bytes() : 0; });
  return bytes;
}

bool KernelCall::has(Role role) const {
  bool found = false;
  for_each_array([&](const BoundArray& array) { found |= array.role == role; });
  return found;
}

bool KernelCall::uses_files() const {
  bool found = false;
  for_each_array(
      [&](const BoundArray& array) { found |= array.storage != BoundArray::Storage::buffer; });
  return found;
}

std::uint64_t KernelCall::rows_per_block(const BoundArray& array) const {
  if (array.use.rows_per_block != 0) return array.use.rows_per_block;
  return geometry.rows_per_block != 0 ? geometry.rows_per_block : geometry.block.back();
}

Interval KernelCall::bytes_for(const BoundArray& array, Interval rows, std::uint64_t halo) const {
  if (rows.empty()) return {};
  if (!is_split(array.role) || !geometry.split) return {0, array.bytes()};
  if (geometry.has_grid()) {
    const auto array_row = [&](std::uint64_t row) {
      return row < geometry.grid.back() ? row / geometry.block.back() * rows_per_block(array)
                                        : array.rows;
    };
    const std::uint64_t first = array_row(rows.begin);
    rows = {first - std::min(first, halo), std::min(array_row(rows.end) + halo, array.rows)};
  }
  return {rows.begin * array.row_bytes(), rows.end * array.row_bytes()};
}

}  // namespace gpuherd
