#include "gpuherd/cli/foreground.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <csignal>

#include <fmt/core.h>

#include "gpuherd/cli/interrupts.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/cli/shell_clock.hpp"
#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/client/output/log_reader.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/model/jobs/command_outcome.hpp"
#include "gpuherd/model/jobs/record_file.hpp"

namespace gpuherd {
namespace {

constexpr int kExitTimedOut = 124;

struct Ending {
  JobReport job;
  int signal = 0;  // that this process got
};

std::optional<RecordFile> record_of_latest_attempt(const StateFolder& folder, JobId job) {
  std::optional<RecordFile> latest;
  std::uint32_t attempt = 0;
  for (const std::string& name : list_folder(folder.keepers())) {
    Fd file(open(path_under(folder.keepers(), name).c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) continue;
    RecordFile candidate(std::move(file));
    const std::optional<KeeperRecord> record = candidate.read();
    if (!record || record->attempt.job != job || record->attempt.number < attempt) continue;
    attempt = record->attempt.number;
    latest = std::move(candidate);
  }
  return latest;
}

// A command goes on after `gpuherd stop`, and to start a dispatcher for its outcome would undo
// that. Nothing if it has not started.
std::optional<Ending> await_keeper(const StateFolder& folder, JobReport job,
                                   Interrupts& interrupts) {
  constexpr std::chrono::milliseconds kPeriod{50};
  const std::optional<RecordFile> file = record_of_latest_attempt(folder, job.id);
  if (!file) return std::nullopt;
  int signal = 0;
  while (file->keeper_lives() && !file->read()->outcome) {
    pollfd interrupted{interrupts.fd(), POLLIN, 0};
    if (!poll_until({&interrupted, 1}, std::chrono::steady_clock::now() + kPeriod)) continue;
    signal = interrupts.take();
    if (file->keeper_lives()) kill(file->read()->keeper_pid, SIGUSR1);
  }
  const KeeperRecord record = *file->read();
  if (record.outcome && record.outcome->cause == CommandEnded::Cause::postponed)
    return std::nullopt;
  Verdict verdict = judge_attempt(record.outcome, job);
  job.attempts = record.attempt.number;
  job.state = verdict.state;
  job.reason = std::move(verdict.reason);
  return Ending{std::move(job), signal};
}

// A program that is killed cannot put the terminal back as it was.
class KeptModes {
 public:
  KeptModes()
      : is_known_(tcgetpgrp(STDIN_FILENO) == getpgrp() && tcgetattr(STDIN_FILENO, &modes_) == 0) {}

  void restore() const {
    if (is_known_ && tcgetpgrp(STDIN_FILENO) == getpgrp())
      tcsetattr(STDIN_FILENO, TCSADRAIN, &modes_);
  }

 private:
  termios modes_{};
  bool is_known_;
};

// Without `output`, it gets a terminal.
Ending run(Queue& queue, JobSpec command, std::optional<int> output) {
  Interrupts interrupts;
  const KeptModes modes;
  std::optional<TerminalRelay> relay;
  if (!output) relay.emplace();
  const std::optional<std::chrono::milliseconds> time_limit = command.timeout;
  const std::uint32_t retries = command.retries;
  JobReport submitted{.name = command.name};
  submitted.id = queue.submit_foreground(std::move(command));
  const JobRanges jobs{{submitted.id, submitted.id}};
  try {
    WaitOptions options{.attach = submitted.id, .is_terminal = relay.has_value()};
    options.streams = relay ? std::vector(3, relay->jobs_end())
                            : std::vector{STDIN_FILENO, *output, STDERR_FILENO};
    std::optional<ShellClock> clock;
    if (relay) {
      clock.emplace(queue.folder(), *relay, submitted.id, time_limit);
      options.on_progress = [&](const Progress& /*progress*/) { clock->tick(); };
    }
    const int signal = wait_or_cancel(queue, jobs, interrupts, options).signal;
    Ending ending{queue.reports(jobs).at(0), signal};
    if (signal != 0 || ending.job.signal) modes.restore();
    return ending;
  } catch (const DispatcherStopped&) {
    std::optional<Ending> ending = await_keeper(queue.folder(), std::move(submitted), interrupts);
    if (!ending)
      throw DispatcherStopped("the dispatcher was stopped before the command's turn came");
    if (ending->job.state == JobState::failed && ending->job.attempts <= retries) {
      tell(fmt::format(
          "the dispatcher was stopped, and the next one retries job {} in the background",
          ending->job.id.value));
    }
    return std::move(*ending);
  }
}

int exit_status_of(const JobReport& job, const char* subject = "the command ") {
  for (const std::string& warning : job.warnings) tell(subject + warning);
  if (job.state == JobState::succeeded) return 0;
  // Like a shell, it has nothing to add to an exit code or a broken pipe.
  if (job.exit_code && job.reason == describe_exit(W_EXITCODE(*job.exit_code, 0)))
    return *job.exit_code;
  if (job.signal != SIGPIPE)
    tell(job.reason.empty() ? "the job was " + name_of(job.state) : job.reason);
  if (job.command_timed_out) return kExitTimedOut;
  if (job.signal) return kExitForSignal + *job.signal;
  return std::max(job.exit_code.value_or(0), kExitJobFailed);
}

bool has_input() {
  int bytes = 0;
  return isatty(STDIN_FILENO) == 0 && ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes > 0;
}

}  // namespace

int run_in_foreground(Queue& queue, JobSpec command, bool json) {
  // With --json, standard output is the one object.
  const Ending ending = run(queue, std::move(command), json ? STDERR_FILENO : STDOUT_FILENO);
  if (json) print_job_json(ending.job);
  return ending.signal != 0 ? kExitForSignal + ending.signal : exit_status_of(ending.job);
}

int run_in_terminal(Queue& queue, JobSpec command) {
  const Ending ending = run(queue, std::move(command), std::nullopt);
  return ending.signal != 0 ? kExitForSignal + ending.signal : exit_status_of(ending.job);
}

int run_one_job(Queue& queue, Submission submission, bool json) {
  Interrupts interrupts;
  const bool is_call = std::get<CommandWork>(submission.jobs[0].work).call.has_value();
  std::FILE* const output = is_call || json ? stderr : stdout;
  const auto refuse_input = [&](const JobRanges& begun) {
    if (is_call || !has_input()) return;
    Queue(queue.folder()).cancel(begun);
    fail("a command on another host gets no input; give it a file's name, or add </dev/null");
  };
  refuse_input({});
  const JobRanges jobs{queue.submit(std::move(submission))};
  LogReader log(queue.reports(jobs).at(0).log);
  const auto show_news = [&](const Progress& /*progress*/) {
    for (std::string text = log.read_more(); !text.empty(); text = log.read_more())
      std::fwrite(text.data(), 1, text.size(), output);
    std::fflush(output);
    refuse_input(jobs);
  };
  const int signal = wait_or_cancel(queue, jobs, interrupts, {show_news}).signal;
  show_news({});
  const JobReport job = queue.reports(jobs).at(0);
  if (json) {
    print_job_json(job);
  } else if (is_call && !job.result.empty()) {
    print(printable(job.result) + '\n');
  }
  return signal != 0 ? kExitForSignal + signal
                     : exit_status_of(job, is_call ? "the call " : "the command ");
}

}  // namespace gpuherd
