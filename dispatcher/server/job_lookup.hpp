#pragma once

#include <string>

#include "gpuherd/common/wire/client_protocol.hpp"
#include "gpuherd/dispatcher/store/store.hpp"

namespace gpuherd {

// An id, a range "3-9" or a name. A name stands for its bearers in the latest submission that has
// one, and for all others that are unfinished. Throws if nothing matches.
JobRanges find_jobs(Store& store, const std::string& text);

JobRanges select_jobs(Store& store, const Select& request);

// Empty unless some of the range may have failed and are no longer there to show it.
std::string why_outcome_unknown(Store& store, JobRange range);
// Before jobs that did not succeed are trimmed from the history.
void note_trimmed_failure(Store& store, JobId latest);

JobRanges select_passed_over(Store& store, const SelectPassedOver& request);

}  // namespace gpuherd
