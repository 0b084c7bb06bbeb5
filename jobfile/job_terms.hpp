#pragma once

#include <string>
#include <vector>

#include "gpuherd/common/json/document.hpp"
#include "gpuherd/model/jobs/job_edit.hpp"

namespace gpuherd {

// The keys of a job that say how it runs, and not what. Options and `update` give the same ones.
// A null takes a term away, and relative paths start at `folder`. Dependencies are strings.
JobEdit read_terms(const JsonValue& job, const std::string& folder);

std::vector<std::string> term_keys();

}  // namespace gpuherd
