#pragma once

#include <string>
#include <vector>

namespace gpuherd {

// Reads the arguments after the program's name, and runs the subcommand that they ask for.
int run_command_line(std::vector<std::string> arguments);

}  // namespace gpuherd
