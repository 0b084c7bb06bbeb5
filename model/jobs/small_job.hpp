// Small jobs on buffers come by the million, and most are like an earlier one: the same kernel on
// the same buffers. That one is their form, and each of them is a few words beside it.
#pragma once

#include <array>
#include <cstdint>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/model/jobs/launch.hpp"

namespace gpuherd {

struct SmallJob {
  Ticket ticket;
  FormId form;
  std::uint64_t rows = 0;
  // For each argument: an array's offset in its buffer, or a scalar's bits.
  std::array<std::uint64_t, kMaxSmallJobArguments> values{};

  static SmallJob of(const Launch& launch);
  // Turns a copy of its form into this job.
  void fill_in(Launch& launch) const;
};

// Whether it has few rows, no grid, and only scalars and `in` and `out` arrays in buffers.
bool is_small_job(const Launch& launch);
// The most that a job of this form may have, so that it costs about the same.
std::uint64_t most_rows_like(const Launch& form);

}  // namespace gpuherd
