#pragma once

#include "gpuherd/model/places.hpp"

namespace gpuherd {

// Finds the machine's devices, and shares them until a signal ends it.
void run_arbiter(const ArbiterPlaces& places);

}  // namespace gpuherd
