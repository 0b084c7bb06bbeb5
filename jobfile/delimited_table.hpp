#pragma once

#include <string>
#include <string_view>

#include "gpuherd/jobfile/axis.hpp"

namespace gpuherd {

// CSV and TSV as spreadsheets save them. The header, and with it the delimiter, is known by the
// names that the job uses. `name` is what errors call the table.
Axis read_delimited_table(const std::string& name, std::string_view text, const AxisUse& use);

}  // namespace gpuherd
