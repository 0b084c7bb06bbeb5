#pragma once

#include <string>

#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// Copies one attempt's output into the job's log. The command gets a pipe and not the file, which
// it would empty by opening /dev/stdout.
class JobLog {
 public:
  enum class Opening : std::uint8_t { at_once, at_first_output };

  // `outlet` is the pipe's, which a warm process keeps for longer. It is closed at the pipe's end.
  JobLog(const RunCommand& command, Fd& outlet, Opening opening);

  // Readable when `copy_some` has work; -1 once every writer has gone.
  [[nodiscard]] int fd() const { return outlet_.get(); }
  // Whether there was any.
  bool copy_some();

  // A line of gpuherd's own.
  void note(std::string_view text);
  // Copies the rest, and fills in what `outcome` says of the log.
  void finish(CommandEnded& outcome);

 private:
  void open();

  void append(std::string_view bytes);
  // Frees the middle of a log that has grown too large. Returns the bytes that it takes.
  std::uint64_t keep_within_limit();

  std::string path_;
  std::string attempt_;
  std::string job_;
  std::optional<std::uint32_t> users_umask_;  // of a log that is the user's own
  Fd file_;
  Fd& outlet_;
  std::uint64_t most_bytes_;
  std::uint64_t bytes_since_check_ = 0;
  std::string latest_;
  bool flushes_;
  int write_error_ = 0;
};

}  // namespace gpuherd
