// The includes that are left in a source once its own files have been written into it.
#pragma once

#include <string>

#include "gpuherd/common/devices/api.hpp"

namespace gpuherd {

// A compiler must read no file of the user's, or an edit would not reach the cached kernel. So each
// of these becomes an #error, which an #if may still switch off. Only CUDA has headers of its own.
std::string with_unfollowed_includes_refused(const std::string& source, Api api);

bool includes_in_quotes(const std::string& source, const std::string& header);

}  // namespace gpuherd
