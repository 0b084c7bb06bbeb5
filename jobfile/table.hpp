#pragma once

// The rows of `each`, as an axis.

#include <string>

#include "gpuherd/jobfile/axis.hpp"

namespace gpuherd {

// CSV, TSV, JSON Lines or a JSON list; "-" is standard input.
Axis load_table(const std::string& path, const AxisUse& use);

Axis table_of_objects(const JsonValue& list, const AxisUse& use);

}  // namespace gpuherd
