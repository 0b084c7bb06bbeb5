#pragma once

#include <optional>

#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// From the file that the job may have written, unless it is a call that has returned a value. One
// that cannot be taken fails the job.
void take_result(const RunCommand& command, CommandEnded& outcome);
// The file stays if it has a curve, or no result could be taken from it. Nothing if there is none.
std::optional<std::uint64_t> size_to_keep(const RunCommand& command, const CommandEnded& outcome);

}  // namespace gpuherd
