#pragma once

#include <string>
#include <vector>

namespace gpuherd {

// The paths that match as in bash, `{a,b}` and `**` included, in the order of their bytes. They are
// relative to `folder` if the pattern is.
std::vector<std::string> find_paths(const std::string& pattern, const std::string& folder);

}  // namespace gpuherd
