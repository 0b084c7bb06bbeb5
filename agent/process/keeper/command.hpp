#pragma once

#include <span>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// Messages are cut to this length, so that the keeper's record fits in one page.
inline constexpr std::size_t kLongestProblem = 600;

// Why a command could not be started.
class StartFailure : public Error {
 public:
  StartFailure(const std::string& message, int cause) : Error(message), cause_(cause) {}

  // Whether the machine was short of something, and the command itself not at fault.
  [[nodiscard]] bool is_shortage() const;
  [[nodiscard]] int cause() const { return cause_; }
  // As a shell would give it.
  [[nodiscard]] int exit_code() const;

 private:
  int cause_;
};

// For a command's output. Its outlet does not block.
struct Pipe {
  Pipe();

  Fd outlet;
  Fd inlet;
};

// In a process group of its own, with these descriptors, of which the first three are its streams.
Spawned start_command(const RunCommand& command, std::span<const int> streams);
// Warns of the submitter's limits that the process could not be given.
void note_denials(const Spawned& child, CommandEnded& outcome);

}  // namespace gpuherd
