// The arguments of kernel jobs. Relative paths start at `folder`.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpuherd/common/json/document.hpp"
#include "gpuherd/model/jobs/argument.hpp"
#include "gpuherd/model/jobs/built_in.hpp"
#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// From "input" or "count", "output" and "dtype".
std::vector<Argument> read_built_in_arguments(const BuiltInKernel& kernel, const JsonValue& job,
                                              const std::string& folder);
// From "args".
std::vector<Argument> read_kernel_arguments(const JsonValue& job, const std::string& folder);
// The same for a step, whose arrays go by the names that `position_of` knows.
std::vector<BoundArgument> read_step_arguments(
    const JsonValue& step, const std::function<std::uint32_t(const JsonValue&)>& position_of);

// One such as {"float32": 2} or {"whole": "table.npy"}.
Argument read_constant(const JsonValue& value, const std::string& folder);

// From "dtype", "shape" and "offset".
void read_layout(const JsonValue& object, FileArray& array);
// A number, or a list of them.
Shape read_lengths(const JsonValue& value, std::uint64_t least, std::size_t most_axes);
double read_real(const JsonValue& value);

}  // namespace gpuherd
