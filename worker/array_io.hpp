// Moves rows between an array's file and the memory that a kernel uses.
#pragma once

#include <cstdint>
#include <span>

#include "gpuherd/common/jobs/argument.hpp"
#include "gpuherd/worker/shared_object.hpp"

namespace gpuherd {

// Fills `values` from element `first` on, in the kernel's type and byte order. `file` is null for a
// sequence.
void read_elements(const BoundArray& array, const SharedObject* file, std::uint64_t first,
                   std::span<std::byte> values);
void write_elements(const BoundArray& array, const SharedObject& file, std::uint64_t first,
                    std::span<const std::byte> values);

}  // namespace gpuherd
