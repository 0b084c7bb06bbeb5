// Other people's programs, such as git, run to their end.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

struct ToolCall {
  std::vector<std::string> words;  // the first is looked for in the PATH of `environment`
  Environment environment;
  std::string folder = "/";
  std::string input;
  std::chrono::milliseconds limit = std::chrono::minutes(10);
};

struct ToolOutput {
  int wait_status = 0;
  std::string text;
  std::string complaint;  // the end of its standard error
};

// Throws if it cannot be started, or takes too long.
ToolOutput try_tool(const ToolCall& call);
// Also throws unless it succeeds.
std::string run_tool(const ToolCall& call);

}  // namespace gpuherd
