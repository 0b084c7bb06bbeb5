#pragma once

#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

// For a report that goes to other people: the values of the job's own variables, whether typed into
// its command or given as `env`, become "…" in all of its texts. So do the secrets that it has
// inherited.
JobReport without_variables(JobReport job, const JobSpec& spec, const Environment& inherited);

}  // namespace gpuherd
