#pragma once

#include <string>
#include <vector>

namespace gpuherd {

// The process of one `on_end`, with the arguments that EndHookCall gives it. Returns its exit code.
int run_end_hook(const std::vector<std::string>& arguments);

}  // namespace gpuherd
