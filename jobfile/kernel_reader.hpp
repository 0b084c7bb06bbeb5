#pragma once

#include <map>
#include <string>
#include <vector>

#include "gpuherd/common/json/document.hpp"
#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// Reads kernel jobs and jobs of steps, and collects the sources that they name.
class KernelReader {
 public:
  explicit KernelReader(std::string folder) : folder_(std::move(folder)) {}

  KernelWork read_kernel_job(const JsonValue& job, const JsonValue& kernel);
  KernelWork read_steps_job(const JsonValue& job, const JsonValue& steps);
  std::vector<KernelSource> take_kernels() { return std::move(kernels_); }

 private:
  // Returns the id of its source.
  std::string read_kernel(const JsonValue& kernel, Geometry& geometry, bool has_grid);
  Step read_step(const JsonValue& step, KernelWork& work, StepList& list);
  BoundArgument read_step_constant(const JsonValue& value, KernelWork& work, StepList& list) const;
  void read_arrays(const JsonValue& job, KernelWork& work, StepList& list) const;
  [[nodiscard]] FileArray read_array(const JsonValue& value, const StepList& list) const;

  std::string folder_;
  std::vector<KernelSource> kernels_;
  std::map<KernelFiles, std::string> kernel_ids_;
};

}  // namespace gpuherd
