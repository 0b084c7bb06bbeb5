#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

// The modules that Python source may import, and their packages, as paths without ".py". Those of
// a relative import begin with a dot, and start at the source's own folder.
std::vector<std::string> imports_in(std::string_view source);

}  // namespace gpuherd
