#include "gpuherd/common/posix/process.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <array>
#include <charconv>
#include <csignal>
#include <cstring>
#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// The same on all architectures. The headers of glibc 2.28's time lack them.
constexpr long kPidfdSendSignal = 424;
constexpr long kPidfdOpen = 434;
constexpr long kCloseRange = 436;

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// What a new child tells its parent, unless all went as asked.
struct ChildReport {
  int error = 0;
  ProcessLimits::Denials denials;
};

// Everything that a child needs, made beforehand: it shares its parent's memory until it execs, and
// must allocate nothing. posix_spawn does the same, but cannot give a child limits of its own.
class SpawnPlan {
 public:
  explicit SpawnPlan(const SpawnRequest& request)
      : request_(request),
        inheritance_(request.inheritance != nullptr ? *request.inheritance : Inheritance{}),
        arguments_(c_strings(request.arguments)),
        variables_(c_strings(request.environment.entries)),
        count_(static_cast<int>(request.descriptors.size())) {
    // A source among the targets could be overwritten before its turn.
    for (const int source : request.descriptors) {
      if (source == kNullDevice) {
        sources_.push_back(above_targets(Fd(open("/dev/null", O_RDWR | O_CLOEXEC)).get()));
      } else {
        sources_.push_back(source > count_ ? source : above_targets(source));
      }
    }
  }

  Spawned carry_out() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw SpawnError(request_.program, errno);
    const Fd reports(ends[0]);
    const pid_t pid = start(Fd(ends[1]).get());
    ChildReport report;
    for (ssize_t got = 1; got > 0 || (got < 0 && errno == EINTR);)
      got = read(reports.get(), &report, sizeof report);
    if (report.error == 0) return {pid, report.denials};
    waitpid(pid, nullptr, 0);
    throw SpawnError(request_.program, report.error);
  }

 private:
  int above_targets(int source) {
    const int copy = source < 0 ? source : fcntl(source, F_DUPFD_CLOEXEC, count_ + 1);
    if (copy < 0) throw SpawnError(request_.program, errno);
    return copies_.emplace_back(copy).get();
  }

  pid_t start(int reports) {
    if (reports < count_) reports = above_targets(reports);
    // The parent's handlers must not run in the child.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t pid = fork_child(reports);
    const int cause = errno;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    copies_.clear();
    if (pid < 0) throw SpawnError(request_.program, cause);
    return pid;
  }

  [[nodiscard]] pid_t fork_child(int reports) const {
    const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions): as posix_spawn does
    if (pid == 0) become_program(reports);
    return pid;
  }

  [[noreturn]] void become_program(int reports) const noexcept {
    ChildReport report;
    const auto tell_parent = [&] { return write(reports, &report, sizeof report) > 0; };
    if (take_place(reports)) {
      if (request_.limits != nullptr) {
        report.denials = request_.limits->impose(inheritance_.limits);
        tell_parent();
      }
      const struct sigaction by_default{};
      for (int number = 1; number < NSIG; ++number) {
        if (!inheritance_.default_signals[number]) sigaction(number, &by_default, nullptr);
      }
      const sigset_t none{};
      sigprocmask(SIG_SETMASK, &none, nullptr);
      execve(request_.program.c_str(), arguments_.data(), variables_.data());
    }
    report.error = errno;
    tell_parent();
    _exit(127);
  }

  // Its descriptors, folder and group. Moves `reports` out of the way of what it closes.
  [[nodiscard]] bool take_place(int& reports) const noexcept {
    for (int target = 0; target < count_; ++target) {
      if (dup2(sources_[target], target) < 0) return false;
    }
    if (reports != count_ && dup3(reports, count_, O_CLOEXEC) < 0) return false;
    reports = count_;
    close_descriptors_from(count_ + 1);
    if (!request_.folder.empty() && chdir(request_.folder.c_str()) != 0) return false;
    if (request_.group == SpawnRequest::Group::own_group) return setpgid(0, 0) == 0;
    if (request_.group == SpawnRequest::Group::inherited) return true;
    return setsid() >= 0 && (request_.group == SpawnRequest::Group::own_session ||
                             ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0);
  }

  const SpawnRequest& request_;
  Inheritance inheritance_;
  std::vector<char*> arguments_;
  std::vector<char*> variables_;
  int count_;
  std::vector<int> sources_;
  std::vector<Fd> copies_;
};

Fd open_pidfd(pid_t pid) {
  return Fd(static_cast<int>(syscall(kPidfdOpen, pid, 0)));
}

bool is_program(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

std::string signal_name(int signal) {
  // As x86 and Arm number them. Only glibc 2.32 could tell.
  static const std::vector<std::string> kNames = split(
      "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
      "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH POLL PWR SYS",
      ' ');
  const bool has_name = signal > 0 && std::cmp_less_equal(signal, kNames.size());
  return has_name ? "SIG" + kNames[signal - 1] : fmt::format("signal {}", signal);
}

}  // namespace

SpawnError::SpawnError(const std::string& program, int code)
    : Error(fmt::format("cannot start {}: {}", program, errno_text(code))), code_(code) {}

Inheritance Inheritance::current() {
  Inheritance inheritance{.limits = ProcessLimits::current().resources};
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    inheritance.default_signals[number] =
        sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_DFL;
  }
  return inheritance;
}

Spawned spawn(const SpawnRequest& request) {
  return SpawnPlan(request).carry_out();
}

void replace_this_process(const std::string& program, const std::vector<std::string>& arguments,
                          const Environment& environment) {
  execvpe(program.c_str(), c_strings(arguments).data(), c_strings(environment.entries).data());
  throw SpawnError(program, errno);
}

std::optional<std::string> find_program(const std::string& name, const Environment& environment,
                                        const std::string& folder) {
  if (name.find('/') != std::string::npos) return path_under(folder, name);
  for (const std::string& entry : split(environment.get("PATH").value_or("/usr/bin:/bin"), ':')) {
    std::string path = path_under(path_under(folder, entry), name);
    if (is_program(path)) return path;
  }
  return std::nullopt;
}

std::string why_not_runnable(const std::string& name, const Environment& environment,
                             const std::string& folder) {
  const std::string shown = shortened(name, 200);
  const std::optional<std::string> path = find_program(name, environment, folder);
  if (!path) {
    return is_program(path_under(folder, name))
               ? fmt::format("{0}: command not found; write ./{0} for the one in this folder",
                             shown)
               : shown + ": command not found";
  }
  if (!file_exists(*path)) return shown + " does not exist";
  if (!is_program(*path)) return shown + ": Permission denied; it is not an executable file";

  std::array<char, 256> start{};
  if (read(Fd(open(path->c_str(), O_RDONLY | O_CLOEXEC)).get(), start.data(), start.size() - 1) < 0)
    return "";
  const std::string line = split(start.data(), '\n').front();
  if (!line.starts_with("#!")) return "";
  const std::vector<std::string> words = split(trim(line.substr(2)), ' ');
  // Some interpreters overlook the carriage return after an option of theirs.
  if (line.ends_with('\r') && (words.size() == 1 || words[0].ends_with("/env")))
    return shown + " has Windows line endings (CRLF) in its #! line; dos2unix mends that";
  const std::string interpreter = split(words[0], '\t').front();
  if (file_exists(path_under(folder, interpreter))) return "";
  return fmt::format("{} needs {}, which does not exist", shown, interpreter);
}

void close_descriptors_from(int first) noexcept {
  if (syscall(kCloseRange, first, ~0U, 0) == 0) return;
  // Before Linux 5.9. To try every number could take minutes, as a limit may be a billion.
  const int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
  alignas(dirent64) std::array<char, 4096> entries{};
  for (long got = 0; (got = syscall(SYS_getdents64, folder, entries.data(), entries.size())) > 0;) {
    for (long at = 0; at < got;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + at);
      int number = -1;  // stays so for "." and ".."
      std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), number);
      if (number >= first && number != folder) close(number);
      at += entry->d_reclen;
    }
  }
  close(folder);
}

std::uint32_t allowed_cpu_count() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<std::uint32_t>(sysconf(_SC_NPROCESSORS_ONLN));
}

std::string describe_exit(int wait_status) {
  if (WIFSIGNALED(wait_status)) return "was killed by " + signal_name(WTERMSIG(wait_status));
  return fmt::format("exited with code {}", WEXITSTATUS(wait_status));
}

Process::Process(pid_t pid) : pid_(pid), handle_(open_pidfd(pid)) {
  if (!handle_) fail_errno("cannot watch process {}", pid);
}

void require_recent_kernel() {
  if (open_pidfd(getpid()) || (errno != ENOSYS && errno != EPERM)) return;
  utsname system{};
  uname(&system);
  fail("this needs Linux 5.3 or later, for pidfd_open, which this system (Linux {}) does not allow",
       system.release);
}

void Process::signal(int number) const {
  syscall(kPidfdSendSignal, handle_.get(), number, nullptr, 0);
}

Process::Fate Process::fate() const {
  // PIDFD_GET_INFO, which older headers lack.
  struct Info {
    std::uint64_t mask = 0;
    std::array<std::uint32_t, 13> ids{};
    std::int32_t wait_status = 0;
  };
  constexpr std::uint64_t kHasExited = 8;
  pollfd ended{fd(), POLLIN, 0};
  const bool has_ended = poll(&ended, 1, 0) > 0;
  const std::optional<ProcessEntry> entry = look_up_process(pid_);
  if (Info info{kHasExited};
      ioctl(fd(), _IOWR(0xFF, 11, Info), &info) == 0 && (info.mask & kHasExited) != 0)
    return {true, info.wait_status};
  return {has_ended, entry && entry->is_exiting ? std::optional(entry->wait_status) : std::nullopt};
}

int Process::reap() const {
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

bool wait_for_exit(pid_t pid, std::chrono::milliseconds limit) {
  const Fd handle = open_pidfd(pid);
  pollfd ended{handle.get(), POLLIN, 0};
  return !handle || poll_until({&ended, 1}, std::chrono::steady_clock::now() + limit);
}

Process start_child(const SpawnRequest& request) {
  const pid_t pid = spawn(request).pid;
  try {
    return Process(pid);
  } catch (const Error&) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    throw;
  }
}

}  // namespace gpuherd
