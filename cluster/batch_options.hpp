#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

struct BatchOptions {
  std::string job_file;
  std::string record_folder;
  bool resume = false;
  std::vector<std::string> assumed_old;  // see PossibleInputs
  std::function<void(const std::string&)> on_notice;
  std::function<void(const Tally&)> on_progress;
  int interrupt = -1;  // the batch ends at once when this descriptor is readable
};

}  // namespace gpuherd
