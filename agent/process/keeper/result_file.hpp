#pragma once

#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// Puts the JSON that a command has left in its result file into its outcome: all of it, or the last
// of its lines. Returns why that cannot be done, or an empty text.
std::string take_result(const RunCommand& command, CommandEnded& outcome);
// Returns where the file stays, for a result that could not be taken.
std::string keep_result_file(const RunCommand& command);

}  // namespace gpuherd
