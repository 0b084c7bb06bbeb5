#pragma once

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// True for two commands or calls that are scheduled alike, as most jobs of a sweep are. What is
// worked out for one then holds for the other. It is never true for kernel jobs.
bool have_same_terms(const JobSpec& one, const JobSpec& other);

}  // namespace gpuherd
