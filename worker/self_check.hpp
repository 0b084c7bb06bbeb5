// What `gpuherd doctor` has a worker find out. Each prints lines of a name, a tab and a value.
#pragma once

#include <chrono>

namespace gpuherd {

// What the drivers say of themselves.
void print_driver_facts();

// Lists the devices that this process sees. For that long it then keeps the first a little busy, as
// a small training run would. Throws if a result is wrong.
void work_lightly(std::chrono::seconds time);

}  // namespace gpuherd
