#include "gpuherd/model/jobs/call_checks.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/kernel_source.hpp"

namespace gpuherd {
namespace {

// Only for a hint.
constexpr std::uint64_t kUsualGhostRows = 16;

void check_built_in(const KernelCall& call) {
  const Dtype dtype = call.element_type();
  const auto fits = [&](std::size_t position, Role role) {
    const BoundArray* array = call.array_at(position);
    return array != nullptr && array->role == role && array->dtype == dtype &&
           array->row_elements == 1;
  };
  if (call.arguments.size() != 2 || !fits(0, Role::in) || !fits(1, Role::out) ||
      (dtype != Dtype::float32 && dtype != Dtype::float64) || call.geometry != Geometry{} ||
      !call.constants.empty()) {
    fail("{} takes one input and one output, both float32 or both float64", call.kernel);
  }
}

void complete_block(Geometry& geometry) {
  const Shape& grid = geometry.grid;
  Shape& block = geometry.block;
  if (grid.size() > kMostAxes || block.size() > kMostAxes)
    fail(R"("grid" and "block" have one to three numbers)");
  if (block.empty()) block = usual_block(grid);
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
  call.for_each_array([&](const BoundArray& array) {
    const std::uint32_t axis = array.use.axis;
    const std::uint64_t rows = axis < array.shape.size() ? array.shape[axis] : array.rows;
    const std::uint64_t ghosts = std::min(array.use.first_row.value_or(0), rows);
    has_rows |= is_split(array.role) && rows > 1 + (2 * ghosts);
  });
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
  const std::uint64_t rows = array.planes().rows;
  if (array.use.first_row >= rows)
    fail("it has {}, and its \"first_row\" is {}", counted(rows, "row"),
         array.use.first_row.value_or(0));
  if (blocks_for(rows) >= blocks &&
      (array.use.first_row || blocks_for(rows - std::min(rows, array.use.halo)) <= blocks))
    return;
  const Shape& grid = call.geometry.grid;
  std::string hint;
  if (rows > grid.back() && rows <= grid.back() + kUsualGhostRows)
    hint = " If it has ghost layers, give its \"first_row\".";
  if (std::ranges::count(array.shape, grid.back()) > 0 && rows != grid.back())
    hint = " If another of its axes goes with that one, give its \"axis\".";
  if (grid.size() > 1 && rows == grid[0])
    hint = " A grid starts with x, and a shape ends with it; \"axis\" cuts along a later one.";
  if (grid.size() > 1 && array.row_elements == 1)
    hint = " A flat array needs a \"shape\" with rows.";
  fail(
      "it has {}, but the last axis of the grid {} has {} of {} each.{} If a block covers more or "
      "fewer rows, say how many with \"rows_per_block\". If any block may {} any of it, {}. If the "
      "blocks do not keep to rows of their own, as in a grid-stride loop, use \"split\": false",
      counted(rows, "row"), format_shape(grid), counted(blocks, "block"), counted(each, "row"),
      hint, is_written(array.role) ? "add to" : "read",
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

void complete_reduction(BoundArray& array) {
  const bool is_sum = array.use.op == Reduction::sum;
  if (!is_plain_number(is_sum ? part_of(array.dtype) : array.dtype)) {
    fail("gpuherd cannot take the {} of {}; reduce into integers, float32 or float64",
         name_of(array.use.op), name_of(array.dtype));
  }
  std::optional<TypedNumber>& start = array.use.start;
  if (!start) return;
  start = start->as(array.dtype);
  if (!start) fail("its \"start\" is not a value of {}", name_of(array.dtype));
}

void check_axis(const BoundArray& array) {
  if (array.use.axis >= array.shape.size()) {
    fail(R"(it has the shape {}, and so no "axis" {}; the first is 0)",
         format_shape(array.shape.empty() ? Shape{array.rows} : array.shape), array.use.axis);
  }
  const std::uint64_t elements = ArrayLayout{Dtype::uint8, array.shape}.elements();
  if (elements == 0 || array.rows * array.row_elements % elements != 0)
    fail("it cannot be cut as the shape {}", format_shape(array.shape));
  if (array.planes().count > kMaxPlanes) {
    fail(R"(its axes before "axis" have {} elements together, and the limit is {})",
         with_commas(array.planes().count), with_commas(kMaxPlanes));
  }
}

void complete_array(const KernelCall& call, BoundArray& array) {
  check_size(array);
  const ArrayUse& use = array.use;
  if (use.halo > kMaxArrayBytes) fail("its \"halo\" is larger than any array");
  if (use.halo > 0 && array.role != Role::in && array.role != Role::inout)
    fail(R"(only "in" and "inout" arrays have a "halo")");
  if (use.wrap && use.halo == 0) fail(R"("wrap" needs a "halo", the rows that wrap around)");
  const bool says_how_to_cut =
      use.halo > 0 || use.rows_per_block > 0 || use.first_row || use.axis > 0;
  if (says_how_to_cut && !call.geometry.has_grid())
    fail(R"("halo", "rows_per_block", "first_row" and "axis" need a "grid")");
  if (use.start && array.role != Role::reduce) fail(R"(only a "reduce" has a "start")");
  if (use.axis > 0) check_axis(array);
  if (array.role == Role::reduce) complete_reduction(array);
  if (!is_split(array.role) || !call.geometry.is_split()) return;
  call.geometry.has_grid() ? check_rows_fit_grid(call, array) : check_equal_rows(call, array);
}

void check_constants(const KernelCall& call) {
  for (const Constant& constant : call.constants) {
    const std::string& name = constant.name;
    if (name.empty() || name.find_first_not_of(kLettersOfNames) != std::string::npos)
      fail("the constant \"{}\" is not the name of a variable", name);
    if (std::ranges::count(call.constants, name, &Constant::name) > 1 ||
        constant.position >= call.arguments.size())
      fail("the constant \"{}\" must be given once", name);
    const BoundArray* array = call.array_at(constant.position);
    if (array != nullptr ? array->role != Role::whole
                         : !std::holds_alternative<Scalar>(call.arguments[constant.position]))
      fail(R"(the constant "{}" must be a scalar, or an array that is "whole")", name);
  }
}

void complete_argument(const KernelCall& call, BoundArgument& argument) {
  if (auto* array = std::get_if<BoundArray>(&argument)) return complete_array(call, *array);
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

Shape usual_block(const Shape& grid) {
  const std::array<Shape, kMostAxes> usual{{{256}, {16, 16}, {8, 8, 4}}};
  const auto last = std::ranges::find_if(grid.rbegin(), grid.rend() - 1,
                                         [](std::uint64_t threads) { return threads != 1; });
  return usual.at(grid.rend() - last - 1);
}

void settle_split(KernelCall& call) {
  Geometry& geometry = call.geometry;
  if (geometry.split == Split::no) return;
  bool is_asked = geometry.split == Split::yes || geometry.rows_per_block > 0;
  call.for_each_array([&](const BoundArray& array) {
    is_asked |= array.use.halo > 0 || array.use.rows_per_block > 0;
  });
  geometry.split = is_asked && geometry.has_grid() ? Split::yes : Split::unstated;
}

void complete_call(KernelCall& call) {
  if (call.arguments.size() > kMaxKernelArguments)
    fail("a kernel takes at most {} arguments", kMaxKernelArguments);
  if (!call.has(Role::out) && !call.has(Role::inout) && !call.has(Role::reduce))
    fail(R"(a kernel needs at least one "out" array, or one that is "inout" or "reduce")");
  check_constants(call);
  settle_split(call);
  if (call.geometry.has_grid()) {
    call.geometry.is_exact = call.geometry.block.empty();
    complete_block(call.geometry);
    drop_unused_axes(call);
  } else if (call.geometry.rows_per_block != 0 || !call.geometry.block.empty()) {
    fail(R"("rows_per_block", and a "block" of several axes, need a "grid")");
  }
  if (call.rows() == 0 && call.has(Role::reduce)) fail("there are no rows to reduce");
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    try {
      complete_argument(call, call.arguments[i]);
    } catch (const Error& error) {
      const std::string_view what = error.what();
      fail("{}{}{}", call.name_at(i), what.starts_with("it ") ? "" : ": ",
           what.substr(what.starts_with("it ") ? 2 : 0));
    }
  }
  if (call.bytes_in(Role::reduce) > kMaxReducedBytes)
    fail("the \"reduce\" arrays are larger than the limit of {}", format_size(kMaxReducedBytes));
  if (call.is_built_in()) check_built_in(call);
}

}  // namespace gpuherd
