#include "gpuherd/common/posix/process.hpp"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

class SpawnPlan {
 public:
  explicit SpawnPlan(const SpawnRequest& request) {
    posix_spawn_file_actions_init(&actions_);
    posix_spawnattr_init(&attributes_);
    arrange(request.descriptors);
    if (!request.folder.empty()) {
      posix_spawn_file_actions_addchdir_np(&actions_, request.folder.c_str());
    }
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes_, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes_, &signals);
    short flags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
    if (request.group == SpawnRequest::Group::own_group) flags |= POSIX_SPAWN_SETPGROUP;
    if (request.group == SpawnRequest::Group::own_session) flags |= POSIX_SPAWN_SETSID;
    posix_spawnattr_setflags(&attributes_, flags);
  }
  SpawnPlan(const SpawnPlan&) = delete;
  SpawnPlan& operator=(const SpawnPlan&) = delete;
  ~SpawnPlan() {
    posix_spawn_file_actions_destroy(&actions_);
    posix_spawnattr_destroy(&attributes_);
  }

  // Zero, or the errno of the failure.
  int carry_out(const SpawnRequest& request, pid_t& pid) const {
    if (out_of_descriptors_) return EMFILE;
    return posix_spawn(&pid, request.program.c_str(), &actions_, &attributes_,
                       c_strings(request.arguments).data(),
                       c_strings(request.environment.entries).data());
  }

 private:
  void arrange(const std::vector<int>& descriptors) {
    const int count = static_cast<int>(descriptors.size());
    for (int target = 0; target < count; ++target) {
      int source = descriptors[target];
      if (source == kNullDevice) {
        posix_spawn_file_actions_addopen(&actions_, target, "/dev/null", O_RDWR, 0);
        continue;
      }
      // An earlier step has overwritten a lower number by the time this one runs.
      if (source < target)
        source = moved_.emplace_back(fcntl(source, F_DUPFD_CLOEXEC, count)).get();
      out_of_descriptors_ |= posix_spawn_file_actions_adddup2(&actions_, source, target) != 0;
    }
    posix_spawn_file_actions_addclosefrom_np(&actions_, count);
  }

  posix_spawn_file_actions_t actions_{};
  posix_spawnattr_t attributes_{};
  std::vector<Fd> moved_;
  bool out_of_descriptors_ = false;
};

Fd open_pidfd(pid_t pid) {
  return Fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
}

bool is_program(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

}  // namespace

SpawnError::SpawnError(const std::string& program, int code)
    : Error(fmt::format("cannot start {}: {}", program, errno_text(code))), code_(code) {}

pid_t spawn(const SpawnRequest& request) {
  pid_t pid = 0;
  const int code = SpawnPlan(request).carry_out(request, pid);
  if (code != 0) throw SpawnError(request.program, code);
  return pid;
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

std::uint32_t allowed_cpu_count() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<std::uint32_t>(sysconf(_SC_NPROCESSORS_ONLN));
}

std::string signal_name(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

std::string describe_exit(int wait_status) {
  if (WIFSIGNALED(wait_status)) return "was killed by " + signal_name(WTERMSIG(wait_status));
  return fmt::format("exited with code {}", WEXITSTATUS(wait_status));
}

Process::Process(pid_t pid) : pid_(pid), handle_(open_pidfd(pid)) {
  if (!handle_) fail_errno("cannot watch process {}", pid);
}

void Process::signal(int number) const {
  syscall(SYS_pidfd_send_signal, handle_.get(), number, nullptr, 0);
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
  const pid_t pid = spawn(request);
  try {
    return Process(pid);
  } catch (const Error&) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    throw;
  }
}

}  // namespace gpuherd
