#include "gpuherd/model/jobs/small_job.hpp"

#include <bit>

namespace gpuherd {
namespace {

std::uint64_t most_small_rows(const Launch& launch) {
  return (launch.is_built_in() ? kMaxSmallBuiltInBytes : kMaxSmallJobBytes) / launch.row_bytes();
}

}  // namespace

SmallJob SmallJob::of(const Launch& launch) {
  SmallJob job{.rows = launch.rows()};
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    const BoundArray* array = launch.array_at(i);
    job.values.at(i) =
        array != nullptr ? array->offset : std::get<Scalar>(launch.arguments[i]).bits;
  }
  return job;
}

void SmallJob::fill_in(Launch& launch) const {
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    if (auto* array = std::get_if<BoundArray>(&launch.arguments[i])) {
      array->offset = values.at(i);
      array->rows = rows;
    } else {
      std::get<Scalar>(launch.arguments[i]).bits = values.at(i);
    }
  }
}

bool is_small_job(const Launch& launch) {
  if (launch.arguments.size() > kMaxSmallJobArguments || !launch.is_plain() ||
      !launch.has(Role::out))
    return false;
  const std::uint64_t rows = launch.rows();
  bool fits = rows > 0;
  launch.for_each_array([&](const BoundArray& array) {
    fits = fits && array.role != Role::whole && array.storage == BoundArray::Storage::buffer &&
           array.rows == rows && array.row_elements > 0 && array.row_elements <= kMaxSmallJobBytes;
  });
  return fits && rows <= most_small_rows(launch);
}

std::uint64_t most_rows_like(const Launch& form) {
  return std::min(std::bit_ceil(form.rows()), most_small_rows(form));
}

}  // namespace gpuherd
