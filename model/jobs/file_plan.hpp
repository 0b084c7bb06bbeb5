// A kernel job's files, looked at: `check` and the dispatcher come to the same verdict here.
#pragma once

#include <string>
#include <vector>

#include "gpuherd/common/arrays/input_file.hpp"
#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/launch.hpp"

namespace gpuherd {

struct PlannedFile {
  std::size_t argument = 0;
  bool is_output = false;  // an `inout` array has one file of each kind
  std::string path;
  ArrayLayout layout;
  Fd fd;  // open for an input
  FileVersion version{};
};

struct FilePlan {
  Launch launch;  // still lacks the share ids, and the offsets of outputs
  std::vector<PlannedFile> files;
};

// Opens the inputs and works out the outputs; writes nothing.
FilePlan plan_files(const KernelWork& work);

}  // namespace gpuherd
