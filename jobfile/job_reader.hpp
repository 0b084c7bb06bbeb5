#pragma once

#include <map>
#include <string>
#include <vector>

#include "gpuherd/common/jobs/job.hpp"
#include "gpuherd/common/json/document.hpp"

namespace gpuherd {

inline constexpr std::size_t kLongestDefaultName = 64;

// The keys of every job, and those of only one sort.
const std::vector<std::string>& shared_job_keys();
const std::vector<std::string>& command_job_keys();
const std::vector<std::string>& kernel_job_keys();

// Reads single jobs whose defaults and sweep values have been filled in.
class JobReader {
 public:
  explicit JobReader(std::string folder) : folder_(std::move(folder)) {}

  // Leaves the name empty if the job gives none, and each of `after` a string.
  JobSpec read(const JsonValue& job);
  std::vector<KernelSource> take_kernels() { return std::move(kernels_); }
  // What to call a job without a name.
  [[nodiscard]] static std::string default_name(const JsonValue& job);

 private:
  [[nodiscard]] CommandWork read_command(const JsonValue& job, const JsonValue& command) const;
  KernelWork read_kernel_job(const JsonValue& job, const JsonValue& kernel);
  std::string read_kernel(const JsonValue& kernel);

  std::string folder_;
  std::vector<KernelSource> kernels_;
  std::map<KernelFiles, std::string> kernel_ids_;
};

// Refuses a claim so small that its unit must have been forgotten.
std::uint64_t checked_memory_claim(std::uint64_t bytes);

}  // namespace gpuherd
