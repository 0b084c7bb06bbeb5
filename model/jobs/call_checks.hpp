#pragma once

#include "gpuherd/model/jobs/kernel_call.hpp"

namespace gpuherd {

inline constexpr std::size_t kMostAxes = 3;

// For a grid of one to three axes.
Shape usual_block(const Shape& grid);

// Turns what asks for a split into "split": true.
void settle_split(KernelCall& call);

// Gives a grid its block, and throws unless the arrays can be split into tiles together.
void complete_call(KernelCall& call);

// Throws past the limit for one array.
void check_size(const BoundArray& array);

}  // namespace gpuherd
