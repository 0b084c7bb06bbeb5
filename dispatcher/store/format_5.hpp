#pragma once

#include "gpuherd/common/sqlite/sqlite.hpp"

namespace gpuherd {

// Brings the jobs of a queue of format 5 or earlier up to date, once it has the current tables.
void convert_jobs_of_format_5(Database& database);

}  // namespace gpuherd
