#pragma once

#include <map>
#include <string>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// Tells whether what a job has read has changed since it ran. That is its shell, and each file that
// its command or its kernel's arguments name. A file that changed while the job ran is taken for
// one that it writes, unless it is a script.
class InputStamps {
 public:
  void on_start(JobId job, const JobSpec& spec);
  // The stamps as the record keeps them. They are empty for a job that has not started.
  std::string take(JobId job, const JobSpec& spec);
  [[nodiscard]] bool have_changed(const JobSpec& spec, const std::string& recorded);

 private:
  // By the position of the file among those that the job names.
  using Stamps = std::map<std::size_t, std::string>;

  Stamps stamps_of(const JobSpec& spec);
  // Empty unless that is a file.
  std::string stamp_of(const std::string& path);

  std::map<JobId, Stamps> at_start_;
  std::map<std::string, std::pair<std::string, std::string>> digests_;  // by path, with its version
};

}  // namespace gpuherd
