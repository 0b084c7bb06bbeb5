#pragma once

#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// Turns the command into the engine's command that runs it in its container. `folders` are bound at
// their own paths, beside those that the order names.
void wrap_in_container(RunCommand& command, std::vector<std::string> folders);

}  // namespace gpuherd
