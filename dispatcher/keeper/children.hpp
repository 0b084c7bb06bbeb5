#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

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
  // Reaps those that have ended. Returns whether any is left.
  bool reap();

  [[nodiscard]] pid_t command() const { return command_; }
  // These two are nothing while it runs.
  [[nodiscard]] std::optional<int> command_status() const { return command_status_; }
  [[nodiscard]] std::optional<int> helper_status() const { return helper_status_; }
  [[nodiscard]] std::chrono::steady_clock::time_point command_ended_at() const { return ended_at_; }
  // The first of the others that has failed.
  [[nodiscard]] const std::optional<Failure>& orphans_failure() const { return failure_; }

  // A `tee` or a helper of Python's ends by itself, just after the command.
  static constexpr std::chrono::milliseconds kTimeToFollow{1000};

 private:
  [[nodiscard]] bool is_failure(int status) const;

  pid_t command_ = 0;
  pid_t helper_ = 0;
  std::optional<int> command_status_;
  std::optional<int> helper_status_;
  std::chrono::steady_clock::time_point ended_at_;
  std::optional<Failure> failure_;
};

}  // namespace gpuherd
