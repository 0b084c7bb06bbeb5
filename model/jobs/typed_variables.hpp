#pragma once

#include <string>
#include <vector>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// NAME=value in a command.
struct TypedVariable {
  std::string name;
  std::string as_typed;  // the value, with its quotes
  std::string value;
  // It goes into the environment here. Otherwise it is only an argument, as in `docker -e A=1`.
  bool takes_effect = false;
  bool is_unset = false;
};

// Also those in subshells and in the scripts of `sh -c`, but not the job's `env`.
std::vector<TypedVariable> variables_typed_in(const CommandWork& work);

}  // namespace gpuherd
