#pragma once

#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

// What there is to know about a job beyond its report.
struct JobDetails {
  JobSpec spec;  // it waits for ids
  SweepTerms sweep;
  std::vector<AttemptReport> attempts;

  static auto fields(auto& self) { return std::tie(self.spec, self.sweep, self.attempts); }
};

// Fills in what a report takes from the job's specification.
void describe_in(JobReport& report, const JobSpec& spec);

}  // namespace gpuherd
