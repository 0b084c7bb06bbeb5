#pragma once

// The "defaults" of a job file, which may be null.

#include "gpuherd/jobfile/job_reader.hpp"

namespace gpuherd {

JobSort sort_with(const JsonValue& job, const JsonValue* defaults);

// A job takes only those that its sort can use.
JsonValue with_defaults(JsonValue job, const JsonValue* defaults);

}  // namespace gpuherd
