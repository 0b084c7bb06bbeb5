// OpenCL has no pointers on the host to shift, and its global offset leaves the ids of groups
// alone. So a kernel that runs a part of its grid is compiled from a changed source, whose lines
// keep their numbers.
#pragma once

#include <string>
#include <vector>

namespace gpuherd::opencl {

struct ArrayParameter {
  std::string name;
  std::string address_space;
};

// The entry takes one more `long` for each of `arrays`, which it adds to that pointer in bytes. It
// is launched in three dimensions, with its first group on `axis` and the number of all groups
// there as the first two global offsets.
std::string cut_on_axis(const std::string& source, const std::string& entry,
                        const std::vector<ArrayParameter>& arrays, std::size_t axis);

}  // namespace gpuherd::opencl
