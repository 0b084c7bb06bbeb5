#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gpuherd/common/error.hpp"
#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/ordering.hpp"

namespace gpuherd {

// A fault of the job at this position, to do with `path` if that is not empty.
class JobFileFault : public Error {
 public:
  JobFileFault(std::size_t job, std::string path, const std::string& message)
      : Error(message), job_(job), path_(std::move(path)) {}

  [[nodiscard]] std::size_t job() const { return job_; }
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::size_t job_;
  std::string path_;
};

// Refuses jobs that would race for a file, and those whose files are missing or unfit, unless an
// earlier job may still make them. Sets each kernel job's size hint.
void check_files(std::vector<JobSpec>& jobs, const Ordering& ordering);

}  // namespace gpuherd
