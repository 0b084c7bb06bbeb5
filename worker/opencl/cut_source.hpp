// OpenCL has no pointers on the host to shift, and its global offset leaves the ids of groups
// alone. So a kernel that runs a part of its grid is compiled from a changed source, whose lines
// keep their numbers.
#pragma once

#include <string>
#include <vector>

#include "gpuherd/worker/compiled_kernel.hpp"

namespace gpuherd::opencl {

// The size of a whole group, and how many work-items the last one lacks.
inline std::size_t group_word(std::size_t size, std::size_t lacking) {
  return size | (lacking << 16U);
}

// The entry takes one more `long` for each of its arrays, which it adds to that pointer in bytes.
// It is launched in three dimensions, and its global offsets say where on `axis` it lies: they are
// its first group, the number of all groups, and `group_word`.
std::string cut_on_axis(const std::string& source, const std::string& entry,
                        const std::vector<CompiledParameter>& parameters, std::size_t axis);

}  // namespace gpuherd::opencl
