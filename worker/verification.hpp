// Compares what a job has written with what an unsplit run has left on the device.
#pragma once

#include "gpuherd/worker/mover.hpp"

namespace gpuherd {

// Whether its value depends on the order of the blocks.
inline bool is_rounded(const BoundArray& array) {
  return array.role == Role::reduce && array.use.op == Reduction::sum &&
         kind_of(part_of(array.dtype)) == 'f';
}

// `may_be_off` if such an array went into it. Throws an Error that names the first
// difference, by the mover's next `finish`.
void verify_array(Mover& mover, const DeviceRange& unsplit, const ArrayHome& written,
                  const std::string& name, bool may_be_off);

}  // namespace gpuherd
