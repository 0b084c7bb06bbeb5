#include "gpuherd/common/jobs/launch.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

const BoundArray& first_split_array(const Launch& launch) {
  for (const BoundArgument& argument : launch.arguments) {
    const auto* array = std::get_if<BoundArray>(&argument);
    if (array != nullptr && array->role != Role::whole) return *array;
  }
  fail("a kernel needs at least one \"out\" array");
}

void check_built_in(const Launch& launch) {
  const Dtype dtype = launch.element_type();
  const auto fits = [&](std::size_t position, Role role) {
    const auto* array = std::get_if<BoundArray>(&launch.arguments[position]);
    return array != nullptr && array->role == role && array->dtype == dtype &&
           array->row_elements == 1;
  };
  if (launch.arguments.size() != 2 || !fits(0, Role::in) || !fits(1, Role::out) ||
      (dtype != Dtype::float32 && dtype != Dtype::float64)) {
    fail("{} takes one input and one output, both float32 or both float64", launch.kernel);
  }
}

}  // namespace

std::uint64_t Launch::rows() const {
  return first_split_array(*this).rows;
}

Dtype Launch::element_type() const {
  return first_split_array(*this).dtype;
}

std::uint64_t Launch::row_bytes() const {
  std::uint64_t bytes = 0;
  for_each_array([&](const BoundArray& array) {
    if (array.role != Role::whole) bytes += array.row_bytes();
  });
  return bytes;
}

bool Launch::uses_files() const {
  bool found = false;
  for_each_array(
      [&](const BoundArray& array) { found |= array.storage != BoundArray::Storage::buffer; });
  return found;
}

void check_launch(const Launch& launch) {
  if (launch.arguments.size() > kMaxKernelArguments) {
    fail("a kernel takes at most {} arguments", kMaxKernelArguments);
  }
  const std::uint64_t rows = launch.rows();
  bool writes = false;
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    const auto* array = std::get_if<BoundArray>(&launch.arguments[i]);
    if (array == nullptr) continue;
    writes |= array->role == Role::out;
    if (array->row_elements > kMaxArrayBytes / sizeof(double) ||
        (array->rows > 0 && array->row_bytes() > kMaxArrayBytes / array->rows)) {
      fail("argument {} is larger than the limit of {}", i + 1, format_size(kMaxArrayBytes));
    }
    if (array->role == Role::whole) continue;
    if (array->rows != rows) {
      fail(
          "argument {} has {}, but the first split array has {}; \"in\" and \"out\" arrays need "
          "equal rows, and a table that every row reads is \"whole\"",
          i + 1, counted(array->rows, "row"), with_commas(rows));
    }
    if (array->row_bytes() > kMaxRowBytes || launch.row_bytes() > kMaxRowBytes) {
      fail("one row of the split arrays is larger than the limit of {}", format_size(kMaxRowBytes));
    }
  }
  if (!writes) fail("a kernel needs at least one \"out\" array");
  if (launch.is_built_in()) check_built_in(launch);
}

}  // namespace gpuherd
