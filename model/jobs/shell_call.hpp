#pragma once

#include <string>
#include <vector>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// What is really executed for a command.
struct ShellCall {
  std::vector<std::string> arguments;
  Environment variables;
  bool awaits_leftovers = false;  // its work goes on where its shell cannot wait for it

  // All users can read a process's arguments, but not its variables.
  void hide_script();
};

// A string runs in `bash -o pipefail`. One whose last act is to start something in the background
// is made to wait for that, and any fails if what it has started there has failed.
ShellCall call_for(const CommandWork& work);

// Asks bash itself, which takes a process.
bool has_valid_syntax(const std::string& text);

}  // namespace gpuherd
