#pragma once

#include "gpuherd/common/wire/keeper_protocol.hpp"

namespace gpuherd {

// Moves the JSON that a command has left at `path` into its outcome, or else a warning about it.
void take_result(const std::string& path, CommandEnded& outcome);

}  // namespace gpuherd
