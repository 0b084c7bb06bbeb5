#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/json/document.hpp"
#include "gpuherd/jobfile/kernel_reader.hpp"
#include "gpuherd/model/jobs/job_keys.hpp"

namespace gpuherd {

// By which of the keys "command", "call", "steps" and "kernel" it has.
std::optional<JobSort> sort_of(const JsonValue& job);

// Reads what single jobs do, once their defaults and sweep values have been filled in. How they run
// is left to `read_terms`.
class JobReader {
 public:
  explicit JobReader(std::string folder) : folder_(std::move(folder)), kernels_(folder_) {}

  // Leaves the name empty if the job gives none.
  JobSpec read(const JsonValue& job);
  std::vector<KernelSource> take_kernels() { return kernels_.take_kernels(); }
  // What to call a job without a name.
  [[nodiscard]] static std::string default_name(const JsonValue& job);

 private:
  [[nodiscard]] CommandWork read_command(const JsonValue& command) const;
  [[nodiscard]] CommandWork read_call(const JsonValue& job, const JsonValue& function) const;

  std::string folder_;
  KernelReader kernels_;
};

}  // namespace gpuherd
