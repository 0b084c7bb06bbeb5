#pragma once

#include <string>

namespace gpuherd::opencl {

// NVIDIA's compiler ignores #line, and says "<kernel>:12". This puts the user's file and line
// there.
std::string with_users_lines(const std::string& log, const std::string& source);

}  // namespace gpuherd::opencl
