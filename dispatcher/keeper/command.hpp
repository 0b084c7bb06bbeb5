#pragma once

#include <span>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/common/wire/keeper_protocol.hpp"

namespace gpuherd {

// Why a command could not be started.
class StartFailure : public Error {
 public:
  StartFailure(const std::string& message, int cause) : Error(message), cause_(cause) {}

  // Whether the machine was short of something, and the command itself not at fault.
  [[nodiscard]] bool is_shortage() const;
  // As a shell would give it.
  [[nodiscard]] int exit_code() const;

 private:
  int cause_;
};

Fd open_log(const RunCommand& command);
// In a process group of its own, with these three standard streams.
pid_t start_command(const RunCommand& command, std::span<const int> streams);

// The last few lines of a log; none if it cannot be read.
std::string end_of_output(const std::string& log);

// Frees the older part of a log that has grown past `most_bytes`. Returns the bytes that it takes.
std::uint64_t bound_log(int log, std::uint64_t most_bytes);

}  // namespace gpuherd
