#include "gpuherd/model/jobs/kernel_call.hpp"

#include <cmath>

#include <boost/container_hash/hash.hpp>

#include "gpuherd/common/arrays/elements.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

Intervals in_each_plane(const Planes& planes, const std::vector<Interval>& rows) {
  std::vector<Interval> bytes;
  for (std::uint64_t plane = 0; plane < planes.count; ++plane) {
    for (const Interval& some : rows) {
      bytes.push_back({((plane * planes.rows) + some.begin) * planes.row_bytes,
                       ((plane * planes.rows) + some.end) * planes.row_bytes});
    }
  }
  return merged(std::move(bytes));
}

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

bool KernelCall::has_planes() const {
  bool found = false;
  for_each_array([&](const BoundArray& array) { found |= array.use.axis > 0; });
  return found && geometry.is_cut();
}

const Constant* KernelCall::constant_at(std::size_t position) const {
  const auto found = std::ranges::find(constants, position, &Constant::position);
  return found != constants.end() ? &*found : nullptr;
}

std::string argument_name(std::size_t position) {
  return fmt::format("argument {}", position + 1);
}

std::string KernelCall::name_at(std::size_t position) const {
  const Constant* constant = constant_at(position);
  return constant != nullptr ? fmt::format("the constant \"{}\"", constant->name)
                             : argument_name(position);
}

std::uint64_t KernelCall::rows_per_block(const BoundArray& array) const {
  if (array.use.rows_per_block != 0) return array.use.rows_per_block;
  return geometry.rows_per_block != 0 ? geometry.rows_per_block : geometry.block.back();
}

// The grid's last block may be short, and then has its share of a block's rows.
std::uint64_t KernelCall::row_at(const BoundArray& array, std::uint64_t thread) const {
  const std::uint64_t all = array.planes().rows;
  const std::uint64_t block = geometry.block.back();
  const std::uint64_t each = std::min(rows_per_block(array), all + block);
  const std::uint64_t in_block = ((thread % block * each) + block - 1) / block;
  return std::min(array.use.first_row.value_or(0) + (thread / block * each) + in_block, all);
}

Intervals KernelCall::ghost_bytes(const BoundArray& array) const {
  const Planes planes = array.planes();
  return in_each_plane(planes, {{0, row_at(array, 0)}, {row_at(array, rows()), planes.rows}});
}

// Rows that go with no thread belong to the first and the last block.
Intervals KernelCall::rows_for(const BoundArray& array, Interval rows, std::uint64_t halo) const {
  const std::uint64_t all = array.planes().rows;
  const Interval threads{row_at(array, rows.begin), row_at(array, rows.end)};
  const Interval own{rows.begin == 0 ? 0 : threads.begin,
                     rows.end == geometry.grid.back() ? all : threads.end};
  Intervals held{own.widened_by(halo)};
  if (array.use.wrap && halo > 0) {
    // What the halo lacks at one end comes from the other. That includes the ghost rows there,
    // since a kernel may wrap around the whole array, or around the rows that have threads.
    const Interval period{row_at(array, 0), row_at(array, geometry.grid.back())};
    if (threads.begin < period.begin + halo)
      held.push_back({period.end - std::min(period.end, period.begin + halo - threads.begin), all});
    if (threads.end + halo > period.end)
      held.push_back({0, period.begin + (threads.end + halo - period.end)});
  }
  return within(merged(std::move(held)), Interval{0, all});
}

Intervals KernelCall::bytes_for(const BoundArray& array, Interval rows, std::uint64_t halo) const {
  if (rows.empty() || array.bytes() == 0) return {};
  if (!is_split(array.role) || !geometry.is_split()) return {{0, array.bytes()}};
  if (!geometry.has_grid()) return {array.bytes_of_rows(rows)};
  return in_each_plane(array.planes(), rows_for(array, rows, halo));
}

}  // namespace gpuherd
