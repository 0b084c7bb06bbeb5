#pragma once

#include <string>
#include <string_view>

#include "gpuherd/code/source_files.hpp"

namespace gpuherd {

// In a frozen copy a folder of data is a link, which `find` and `tar` pass over in silence.
// Throws if shell text that starts in `folder` would have them do so. `name` says where it is from.
void refuse_walk_past_data(const std::string& name, std::string_view text,
                           const std::string& folder, const std::string& root,
                           const SourceFiles& sources);

}  // namespace gpuherd
