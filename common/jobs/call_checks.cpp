#include "gpuherd/common/jobs/call_checks.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

void check_built_in(const KernelCall& call) {
  const Dtype dtype = call.element_type();
  const auto fits = [&](std::size_t position, Role role) {
    const BoundArray* array = call.array_at(position);
    return array != nullptr && array->role == role && array->dtype == dtype &&
           array->row_elements == 1;
  };
  if (call.arguments.size() != 2 || !fits(0, Role::in) || !fits(1, Role::out) ||
      (dtype != Dtype::float32 && dtype != Dtype::float64) || call.geometry != Geometry{}) {
    fail("{} takes one input and one output, both float32 or both float64", call.kernel);
  }
}

void complete_block(Geometry& geometry) {
  auto& [grid, block, rows_per_block, shared_bytes, split] = geometry;
  if (grid.size() > kMostAxes || block.size() > kMostAxes)
    fail(R"("grid" and "block" have one to three numbers)");
  if (block.empty()) {
    const std::array<Shape, kMostAxes> usual{{{256}, {16, 16}, {8, 8, 4}}};
    const auto last = std::ranges::find_if(grid.rbegin(), grid.rend() - 1,
                                           [](std::uint64_t threads) { return threads != 1; });
    block = usual.at(grid.rend() - last - 1);
  }
  while (block.size() > grid.size() && block.back() == 1) block.pop_back();
  if (block.size() > grid.size())
    fail(R"("block" has {} axes, but "grid" only {})", block.size(), grid.size());
  block.resize(grid.size(), 1);
  std::uint64_t threads = 1;
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    if (block[axis] == 0 || block[axis] > kMaxBlockThreads / threads)
      fail("a \"block\" has 1 to {} threads", with_commas(kMaxBlockThreads));
    threads *= block[axis];
    if (grid[axis] == 0 || geometry.blocks(axis) > kMaxBlocksPerAxis)
      fail("a \"grid\" has 1 to {} blocks on each axis", with_commas(kMaxBlocksPerAxis));
  }
}

// People write [1024, 1, 1] for a grid of one axis.
void drop_unused_axes(KernelCall& call) {
  Geometry& geometry = call.geometry;
  bool has_rows = false;
  call.for_each_array(
      [&](const BoundArray& array) { has_rows |= is_split(array.role) && array.rows > 1; });
  while (has_rows && geometry.grid.size() > 1 && geometry.grid.back() == 1 &&
         geometry.block.back() == 1) {
    geometry.grid.pop_back();
    geometry.block.pop_back();
  }
}

void check_rows_fit_grid(const KernelCall& call, const BoundArray& array) {
  const std::uint64_t blocks = call.geometry.blocks(call.geometry.grid.size() - 1);
  const std::uint64_t each = call.rows_per_block(array);
  // Divided, since the product may overflow.
  const auto blocks_for = [&](std::uint64_t rows) {
    return rows == 0 ? 0 : ((rows - 1) / each) + 1;
  };
  if (blocks_for(array.rows) >= blocks &&
      blocks_for(array.rows - std::min(array.rows, array.use.halo)) <= blocks)
    return;
  const Shape& grid = call.geometry.grid;
  std::string hint;
  if (grid.size() > 1 && array.rows == grid[0])
    hint = " A grid starts with x, and a shape ends with it.";
  if (grid.size() > 1 && array.row_elements == 1)
    hint = " A flat array needs a \"shape\" with rows.";
  fail(
      "it has {}, but the last axis of the grid {} has {} of {} each.{} If a block covers more or "
      "fewer rows, say how many with \"rows_per_block\". If any block may {} any of it, {}. If the "
      "blocks do not keep to rows of their own, as in a grid-stride loop, use \"split\": false",
      counted(array.rows, "row"), format_shape(grid), counted(blocks, "block"),
      counted(each, "row"), hint, is_written(array.role) ? "add to" : "read",
      is_written(array.role) ? R"(make it a "reduce"; "whole" is only for reading)"
                             : R"(pass it as "whole")");
}

void check_equal_rows(const KernelCall& call, const BoundArray& array) {
  if (array.rows != call.rows()) {
    fail(
        "it has {}, but the first split array has {}; \"in\" and \"out\" arrays need "
        "equal rows, and a table that every row reads is \"whole\"",
        counted(array.rows, "row"), with_commas(call.rows()));
  }
  if (array.row_bytes() > kMaxRowBytes || call.row_bytes() > kMaxRowBytes)
    fail("one row of the split arrays is larger than the limit of {}", format_size(kMaxRowBytes));
}

void check_reduction(const BoundArray& array) {
  const bool is_sum = array.use.op == Reduction::sum;
  if (!is_plain_number(is_sum ? part_of(array.dtype) : array.dtype)) {
    fail("gpuherd cannot take the {} of {}; reduce into integers, float32 or float64",
         name_of(array.use.op), name_of(array.dtype));
  }
}

void check_array(const KernelCall& call, const BoundArray& array) {
  check_size(array);
  const ArrayUse& use = array.use;
  if (use.halo > kMaxArrayBytes) fail("its \"halo\" is larger than any array");
  if (use.halo > 0 && array.role != Role::in && array.role != Role::inout)
    fail(R"(only "in" and "inout" arrays have a "halo")");
  if (!call.geometry.has_grid() && (use.halo > 0 || use.rows_per_block > 0))
    fail(R"("halo" and "rows_per_block" need a "grid")");
  if (array.role == Role::reduce) check_reduction(array);
  if (!is_split(array.role) || !call.geometry.split) return;
  call.geometry.has_grid() ? check_rows_fit_grid(call, array) : check_equal_rows(call, array);
}

void check_argument(const KernelCall& call, const BoundArgument& argument) {
  if (const auto* array = std::get_if<BoundArray>(&argument)) return check_array(call, *array);
  if (const auto* local = std::get_if<LocalMemory>(&argument)) {
    if (local->bytes == 0 || local->bytes > kMaxLocalBytes)
      fail("\"local\" is 1 to {}", counted(kMaxLocalBytes, "byte"));
    return;
  }
  const auto& scalar = std::get<Scalar>(argument);
  if (scalar.wide.size() > kMaxScalarBytes)
    fail("a scalar has at most {}", counted(kMaxScalarBytes, "byte"));
  if (scalar.wide.empty() && size_of(scalar.dtype) > sizeof scalar.bits) fail("it has no value");
  if (scalar.is_step && (!is_plain_number(scalar.dtype) || !scalar.wide.empty()))
    fail("the step is one integer, float32 or float64");
}

}  // namespace

void check_size(const BoundArray& array) {
  if (array.row_elements > kMaxArrayBytes / size_of(Dtype::complex128) ||
      (array.rows > 0 && array.row_bytes() > kMaxArrayBytes / array.rows))
    fail("it is larger than the limit of {}", format_size(kMaxArrayBytes));
}

void complete_call(KernelCall& call) {
  if (call.arguments.size() > kMaxKernelArguments)
    fail("a kernel takes at most {} arguments", kMaxKernelArguments);
  if (!call.has(Role::out) && !call.has(Role::inout) && !call.has(Role::reduce))
    fail(R"(a kernel needs at least one "out" array, or one that is "inout" or "reduce")");
  if (call.geometry.has_grid()) {
    complete_block(call.geometry);
    drop_unused_axes(call);
  } else if (call.geometry.rows_per_block != 0 || !call.geometry.block.empty()) {
    fail(R"("rows_per_block", and a "block" of several axes, need a "grid")");
  }
  if (call.rows() == 0 && call.has(Role::reduce)) fail("there are no rows to reduce");
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    try {
      check_argument(call, call.arguments[i]);
    } catch (const Error& error) {
      const std::string_view what = error.what();
      fail("argument {}{}{}", i + 1, what.starts_with("it ") ? "" : ": ",
           what.substr(what.starts_with("it ") ? 2 : 0));
    }
  }
  if (call.bytes_in(Role::reduce) > kMaxReducedBytes)
    fail("the \"reduce\" arrays are larger than the limit of {}", format_size(kMaxReducedBytes));
  if (call.is_built_in()) check_built_in(call);
}

}  // namespace gpuherd
