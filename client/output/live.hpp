// What a running job has written so far. Clients read that themselves, since it may hang.
#pragma once

#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

// All the lines of its result.
std::vector<std::string> curve_of(const JobReport& job);
// Empty unless it runs.
std::string last_line_of_log(const JobReport& job);
// "loss=0.25 step=40".
std::string result_in_brief(const JobReport& job);

}  // namespace gpuherd
