#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

#include "gpuherd/common/posix/process_tree.hpp"

namespace gpuherd {

// A keeper's children: the command, a helper, and the processes whose own parents have ended.
class Children {
 public:
  struct Failure {
    int status = 0;
    std::string program;
  };

  void expect_command(pid_t pid);
  void expect_helper(pid_t pid);
  // In the process that is there already.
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
  // A `tee` or a helper of Python's ends by itself, just after the command. This is by when.
  [[nodiscard]] std::chrono::steady_clock::time_point time_to_follow() const;
  // The first of the others that has failed.
  [[nodiscard]] const std::optional<Failure>& orphans_failure() const { return failure_; }

 private:
  [[nodiscard]] bool is_failure(int status) const;

  pid_t command_ = 0;
  pid_t helper_ = 0;
  std::optional<int> command_status_;
  std::optional<int> helper_status_;
  std::optional<std::chrono::steady_clock::time_point> ended_at_;  // of the command or the call
  std::optional<Failure> failure_;
  // For want of memory, perhaps, unless the command was just clearing up.
  std::optional<Failure> killed_;
  std::chrono::steady_clock::time_point killed_at_;
};

}  // namespace gpuherd
