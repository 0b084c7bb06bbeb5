// Which of its arrays a kernel may read, as far as its source shows.
#pragma once

#include <bitset>
#include <string>

#include "gpuherd/common/limits.hpp"

namespace gpuherd {

// By position.
using ParameterSet = std::bitset<kMaxKernelArguments>;

// All but those that the entry plainly only assigns to, as in `y[i] = …`.
ParameterSet parameters_that_may_be_read(const std::string& source, const std::string& entry);

}  // namespace gpuherd
