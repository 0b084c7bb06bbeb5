#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <vector>

#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

// An MPS control daemon, reached through NVIDIA's program.
class MpsControl {
 public:
  struct Client {
    pid_t pid = 0;
    pid_t server = 0;
  };

  // The program is looked for in the PATH of this process.
  explicit MpsControl(const std::string& pipe_folder);

  // The variables of a daemon that is started for this folder, and of its server.
  [[nodiscard]] const Environment& variables() const { return variables_; }
  // Nothing if it does not answer, or is too old to list them.
  [[nodiscard]] std::optional<std::vector<Client>> clients() const;
  [[nodiscard]] bool is_at_fault(pid_t server) const;
  // Ends a client's work on the card, after which it can be killed. A second order would hang.
  [[nodiscard]] bool terminate(Client client) const;
  void quit() const;

 private:
  [[nodiscard]] std::optional<std::string> ask(const std::string& command) const;

  Environment variables_;
};

// Of the daemon in that folder, if it lives.
std::optional<pid_t> mps_daemon_in(const std::string& pipe_folder);

// Where gpuherd's own servers have their pipes. A socket's path has to be short.
inline constexpr std::string_view kOwnPipeFolders = "/tmp/gpuherd-mps-";

}  // namespace gpuherd
