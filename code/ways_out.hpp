#pragma once

#include <string>
#include <string_view>

#include "gpuherd/code/source_files.hpp"

namespace gpuherd {

// Both throw if shell text would take its job out of the frozen copy, to the code as it is by then.
// `name` says where the text is from.
void refuse_own_path(const std::string& name, std::string_view text, const std::string& root,
                     const SourceFiles& sources);
void refuse_new_python_path(const std::string& name, std::string_view text,
                            const std::string& root);

}  // namespace gpuherd
