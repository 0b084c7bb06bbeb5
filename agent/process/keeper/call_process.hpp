#pragma once

#include <poll.h>

#include <chrono>
#include <optional>
#include <string>
#include <tuple>

#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// python/gpuherd/_calls.py reads this message and writes the next.
struct CallRequest {
  std::string job_id;
  std::string attempt;
  std::string job_key;
  std::string result_file;
  std::string function;
  std::string kwargs;  // as JSON

  static auto fields(auto& self) {
    return std::tie(self.job_id, self.attempt, self.job_key, self.result_file, self.function,
                    self.kwargs);
  }
};

// A process's first answer comes unasked, and is for its `init`.
struct CallAnswer {
  enum class Kind : std::uint8_t {
    returned,
    raised,
    broken,  // the call has failed, and the process leaves
    stale    // the source has changed, so the process leaves without beginning the call
  };

  Kind kind = Kind::broken;
  std::string text;  // the result as JSON, or the reason

  static auto fields(auto& self) { return std::tie(self.kind, self.text); }
};

// A Python process that takes calls, as its keeper sees it.
class CallProcess {
 public:
  // It writes its output to `output`.
  CallProcess(RunCommand launch, int output);

  [[nodiscard]] const Spawned& child() const { return child_; }
  // Since the machine booted.
  [[nodiscard]] std::chrono::milliseconds started() const { return started_; }

  void ask(const RunCommand& command);
  // What to wait for before `take_answer`.
  [[nodiscard]] pollfd interest() const;
  // Never blocks. It also sends more of a long request.
  std::optional<CallAnswer> take_answer();
  // The process then exits as any program does, with its files flushed.
  void hang_up() { channel_.reset(); }

 private:
  void send_some();

  std::optional<Channel> channel_;
  Spawned child_;
  std::chrono::milliseconds started_;
};

}  // namespace gpuherd
