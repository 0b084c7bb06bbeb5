#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

// The lines of a program's output, with each progress bar in its last state.
std::vector<std::string> settled_lines(std::string_view output);

}  // namespace gpuherd
