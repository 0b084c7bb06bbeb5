#include "gpuherd/agent/process/keeper/children.hpp"

#include <sys/wait.h>

#include <csignal>

#include <fmt/core.h>

#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/process_tree.hpp"

namespace gpuherd {

void Children::expect_command(pid_t pid) {
  command_ = pid;
  command_status_.reset();
  expect_call();
}

void Children::expect_call() {
  ended_at_.reset();
  failure_.reset();
  killed_.reset();
}

std::chrono::steady_clock::time_point Children::time_to_follow() const {
  return ended_at_ ? *ended_at_ + std::chrono::seconds(1)
                   : std::chrono::steady_clock::time_point::max();
}

void Children::note_zombie(const ProcessEntry& process) {
  if (!failure_ && is_failure(process.wait_status, process.name))
    failure_ = {process.wait_status, process.name};
}

void Children::note_orphans_failure(CommandEnded& outcome) const {
  if (!failure_ || outcome.cause != CommandEnded::Cause::own_accord) return;
  outcome.wait_status = failure_->status;
  outcome.problem = fmt::format("{}, which it had started in the background, {}", failure_->program,
                                describe_exit(failure_->status));
}

void Children::expect_helper(pid_t pid) {
  helper_ = pid;
  helper_status_.reset();
}

// Until just after the command's end, these signals are how it gets rid of its own helpers.
bool Children::is_failure(int status, std::string_view program) const {
  // That only says that no line has matched, as in `2> >(grep -v Warning)`.
  if (program == "grep" && status == W_EXITCODE(1, 0)) return false;
  constexpr int kShellsOffset = 128;
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - kShellsOffset;
  const bool is_dismissal = signal == SIGTERM || signal == SIGKILL || signal == SIGINT ||
                            signal == SIGHUP || signal == SIGPIPE;
  return status != 0 && !(is_dismissal && std::chrono::steady_clock::now() < time_to_follow());
}

bool Children::reap() {
  while (true) {
    // It is only looked at first, since its name is gone once it has been reaped.
    siginfo_t ended{};
    if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
    const pid_t pid = ended.si_pid;
    if (pid == 0) return true;
    const bool is_command = pid == command_ && !command_status_;
    const bool is_helper = pid == helper_ && !helper_status_;
    const std::optional<ProcessEntry> orphan =
        is_command || is_helper || ended.si_status == 0 ? std::nullopt : look_up_process(pid);

    int status = 0;
    waitpid(pid, &status, 0);
    if (is_command) {
      command_status_ = status;
      ended_at_ = std::chrono::steady_clock::now();
      if (!failure_ && *ended_at_ > killed_at_ + std::chrono::seconds(1)) failure_ = killed_;
    } else if (is_helper) {
      helper_status_ = status;
    } else if (!failure_ && is_failure(status, orphan ? orphan->name : "")) {
      failure_ = {status, orphan ? orphan->name : "a process"};
    } else if (!killed_ && orphan && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
      killed_ = {status, orphan->name};
      killed_at_ = std::chrono::steady_clock::now();
    }
  }
}

}  // namespace gpuherd
