// Where a job may have {id}, which is filled in when the job starts.
#pragma once

#include "gpuherd/common/json/document.hpp"

namespace gpuherd {

// Whether the command, variables or keyword arguments among these keys have it. Throws if a key has
// it where it would stay as it is.
bool uses_job_id(const JsonValue& keys, bool is_call);

}  // namespace gpuherd
