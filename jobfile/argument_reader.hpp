// The arguments of kernel jobs. Relative paths start at `folder`.
#pragma once

#include <string>
#include <vector>

#include "gpuherd/common/jobs/argument.hpp"
#include "gpuherd/common/jobs/built_in.hpp"
#include "gpuherd/common/json/document.hpp"

namespace gpuherd {

// From "input" or "count", "output" and "dtype".
std::vector<Argument> read_built_in_arguments(const BuiltInKernel& kernel, const JsonValue& job,
                                              const std::string& folder);
// From "args".
std::vector<Argument> read_kernel_arguments(const JsonValue& job, const std::string& folder);

// "~/" is the user's home.
std::string read_path(const JsonValue& value, const std::string& folder);

}  // namespace gpuherd
