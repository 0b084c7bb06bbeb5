// Where programs such as gpuherd-worker are installed.
#pragma once

#include <string>
#include <string_view>

namespace gpuherd {

// For a library that knows where its own are. Call it before any thread starts.
void look_for_helpers_in(std::string folder);
// The path of a program such as "gpuherd-worker".
std::string helper_program(std::string_view name);

}  // namespace gpuherd
