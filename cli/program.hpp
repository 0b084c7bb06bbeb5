// From a program's arguments to a subcommand.
#pragma once

#include "gpuherd/cli/command_line.hpp"

namespace gpuherd {

inline constexpr int kExitJobFailed = 1;
inline constexpr int kExitBadCall = 2;
inline constexpr int kExitForSignal = 128;  // plus its number

struct Command {
  const char* name;
  const char* summary;
  // Null for a subcommand that is the program gpuherd-NAME, so that the libraries which only it
  // needs do not slow the start of all others.
  int (*run)(CommandLine&) = nullptr;
};

// All of `main`, errors included.
int run_program(int argc, char** argv, const std::vector<Command>& commands);

}  // namespace gpuherd
