#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// A keeper's children: the command, a helper, and the processes whose own parents have ended.
class Children {
 public:
  void expect_command(pid_t pid);
  void expect_helper(pid_t pid);
  // Forgets the previous call of a warm process.
  void expect_call();
  void note_return_of_call() { ended_at_ = std::chrono::steady_clock::now(); }
  // For one that has ended, and that its own parent has not reaped.
  void note_zombie(const ProcessEntry& process);
  // Reaps those that have ended. Returns whether any is left.
  bool reap();

  [[nodiscard]] pid_t command() const { return command_; }
  // These two are nothing while it runs.
  [[nodiscard]] std::optional<int> command_status() const { return command_status_; }
  [[nodiscard]] std::optional<int> helper_status() const { return helper_status_; }
  // A `tee` or a helper of Python's ends just after the command. They have until this time.
  [[nodiscard]] std::chrono::steady_clock::time_point time_to_follow() const;
  // Fails an attempt that has left a process in the background which then failed.
  void note_orphans_failure(CommandEnded& outcome) const;

 private:
  struct Failure {
    int status = 0;
    std::string program;
  };

  [[nodiscard]] bool is_failure(int status, std::string_view program) const;

  pid_t command_ = 0;
  pid_t helper_ = 0;
  std::optional<int> command_status_;
  std::optional<int> helper_status_;
  std::optional<std::chrono::steady_clock::time_point> ended_at_;  // of the command or the call
  std::optional<Failure> failure_;
  // An orphan that got SIGKILL has failed, unless the command was clearing up before its own end.
  std::optional<Failure> killed_;
  std::chrono::steady_clock::time_point killed_at_;
};

}  // namespace gpuherd
