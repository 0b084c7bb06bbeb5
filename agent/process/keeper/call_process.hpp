#pragma once

#include <poll.h>

#include <chrono>
#include <optional>
#include <string>

#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// A Python process that takes calls, as its keeper sees it. They talk in lines, which
// python/gpuherd/_calls.py describes.
class CallProcess {
 public:
  struct Answer {
    std::string kind;
    std::string text;
  };

  // It writes its output to `output`.
  CallProcess(const RunCommand& command, int output);

  [[nodiscard]] const Spawned& child() const { return child_; }
  // Since the machine booted.
  [[nodiscard]] std::chrono::milliseconds started() const { return started_; }

  void ask(const RunCommand& command);
  // What `exchange` waits for.
  [[nodiscard]] pollfd interest() const;
  // Sends and receives what it can without blocking.
  void exchange();
  std::optional<Answer> take_answer();
  // It then exits as any program does, with its files flushed.
  void hang_up() { socket_.reset(); }

 private:
  void send_some();

  Fd socket_;
  Spawned child_;
  std::chrono::milliseconds started_;
  std::string unsent_;
  std::size_t sent_ = 0;
  std::string received_;
};

}  // namespace gpuherd
