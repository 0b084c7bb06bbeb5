#pragma once

#include <string>
#include <vector>

#include "gpuherd/common/json/document.hpp"

namespace gpuherd {

// The key "sweep", from entries such as lr=0.1,0.01 and seed=1..5.
JsonValue sweep_member(const std::vector<std::string>& entries);

}  // namespace gpuherd
