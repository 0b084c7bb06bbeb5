#pragma once

#include <sys/types.h>

#include <bitset>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/common/posix/process_limits.hpp"

namespace gpuherd {

// In `SpawnRequest::descriptors`: the child gets /dev/null there.
inline constexpr int kNullDevice = -1;

// What a child inherits from this process, and so need not be given again.
struct Inheritance {
  std::bitset<NSIG> default_signals;
  std::vector<ResourceLimit> limits;

  static Inheritance current();
};

struct SpawnRequest {
  // The last is a session that has its standard input as its controlling terminal.
  enum class Group : std::uint8_t { inherited, own_group, own_session, own_terminal };

  std::string program;
  std::vector<std::string> arguments;  // with argv[0]
  Environment environment;
  std::vector<int> descriptors;  // become the child's 0, 1, 2…; it inherits no others
  std::string folder;            // empty keeps this process's
  Group group = Group::inherited;
  const ProcessLimits* limits = nullptr;  // null keeps this process's
  // It spares a process that starts many children some eighty system calls for each.
  const Inheritance* inheritance = nullptr;
};

class SpawnError : public Error {
 public:
  SpawnError(const std::string& program, int code);
  [[nodiscard]] int code() const { return code_; }
  [[nodiscard]] bool is_shortage() const {
    return code_ == EAGAIN || code_ == ENOMEM || code_ == EMFILE || code_ == ENFILE;
  }

 private:
  int code_;
};

struct Spawned {
  pid_t pid = 0;
  ProcessLimits::Denials denials;
};

// The child starts with every signal unblocked and at its default.
Spawned spawn(const SpawnRequest& request);

// Throws a SpawnError if it cannot.
[[noreturn]] void replace_this_process(const std::string& program,
                                       const std::vector<std::string>& arguments,
                                       const Environment& environment);

// Searches the PATH of `environment` as a shell in `folder` would.
std::optional<std::string> find_program(const std::string& name, const Environment& environment,
                                        const std::string& folder);

// Why `name` could not be run from there; empty if nothing is seen to be wrong with it.
std::string why_not_runnable(const std::string& name, const Environment& environment,
                             const std::string& folder);

// Allocates nothing, so a child may call it before it execs.
void close_descriptors_from(int first) noexcept;

// How many CPUs this process may run on.
std::uint32_t allowed_cpu_count();

// "exited with code 3" or "was killed by SIGSEGV", from a status of waitpid.
std::string describe_exit(int wait_status);

// Throws unless the kernel has pidfds.
void require_recent_kernel();

// A process by its pidfd: readable once it has ended, and safe from the reuse of pids.
class Process {
 public:
  explicit Process(pid_t pid);
  // From a pidfd that another process has passed, whose pid is not known.
  explicit Process(Fd handle) : pid_(0), handle_(std::move(handle)) {}

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] int fd() const { return handle_.get(); }
  void signal(int number) const;
  struct Fate {
    bool has_ended = false;
    std::optional<int> wait_status;
  };
  // For one that is not a child. Before Linux 6.15 its status is gone once it has been reaped.
  [[nodiscard]] Fate fate() const;
  // For a child only. Blocks until it has ended.
  int reap() const;  // NOLINT(modernize-use-nodiscard): not everyone cares how it ended

 private:
  pid_t pid_;
  Fd handle_;
};

// For any process, child or not. Whether it has ended within that time.
bool wait_for_exit(pid_t pid, std::chrono::milliseconds limit);

// Spawns, and leaves no child behind if there is no descriptor left to watch it with.
Process start_child(const SpawnRequest& request);

}  // namespace gpuherd
