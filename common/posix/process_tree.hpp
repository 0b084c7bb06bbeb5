// Who is whose child, read from /proc.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

struct ProcessEntry {
  pid_t pid = 0;
  pid_t parent = 0;
  pid_t session = 0;
  bool zombie = false;
  std::chrono::milliseconds started{};   // since the machine booted
  std::string name;                      // cut to 15 bytes
  std::uint32_t threads = 0;             // the first may be a zombie while others run
  std::chrono::milliseconds cpu_time{};  // with that of the children that it has reaped
  bool waits_for_disk = false;
  int wait_status = 0;      // of a zombie
  bool is_stopped = false;  // as by Ctrl-Z, and not by a debugger

  bool is_exiting = false;  // it may already have its `wait_status`

  [[nodiscard]] bool has_ended() const { return zombie && threads <= 1; }
};

std::chrono::milliseconds time_since_boot();

std::vector<pid_t> list_pids();
// That of the process or thread which was started last; 0 if the kernel does not say.
pid_t latest_pid();
std::optional<ProcessEntry> look_up_process(pid_t pid);
std::vector<ProcessEntry> list_processes();
std::vector<pid_t> descendants_of(pid_t ancestor);

// The file name that it was started by. Empty if that cannot be seen.
std::string program_of(pid_t pid);
std::optional<uid_t> owner_of(pid_t pid);
// "user 1234" for one without a name.
std::string name_of_user(uid_t uid);

// Those that it was started with; none if they cannot be read.
Environment variables_of(pid_t pid);

}  // namespace gpuherd
