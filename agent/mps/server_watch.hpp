#pragma once

#include <poll.h>

#include <functional>
#include <map>
#include <set>

#include "gpuherd/agent/mps/control.hpp"
#include "gpuherd/common/posix/process.hpp"

namespace gpuherd {

// Looks for damage to an MPS server: a fault on the card, its own end, or a client that has died
// of a signal without having been terminated first.
class ServerWatch {
 public:
  using WasTerminated = std::function<bool(pid_t)>;

  ServerWatch(const std::string& pipe_folder, std::string log, WasTerminated was_terminated);

  // Only the clients below these keepers are watched.
  void add_keeper(pid_t keeper) { keepers_[keeper] = false; }
  void remove_keeper(pid_t keeper);
  [[nodiscard]] bool has_client_below(pid_t keeper) const;
  [[nodiscard]] bool may_have_had_client_below(pid_t keeper) const;

  // These four describe the damage, or are empty. The last two may ask the daemon, which is slow.
  std::string read_log();
  std::string look_at_clients();
  std::string look();
  std::string look_closely();
  // The ends of the clients, whose exit status may be there only for a moment.
  [[nodiscard]] std::vector<pollfd> events() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Client {
    Process process;
    pid_t keeper = 0;
    pid_t server = 0;
    std::string program;
  };

  void list_clients();

  MpsControl control_;
  std::string pipe_folder_;
  std::string log_;
  WasTerminated was_terminated_;
  std::uint64_t log_read_ = 0;
  std::uint32_t lists_due_ = 0;
  Clock::time_point listed_at_;
  Clock::time_point logged_at_;
  std::map<pid_t, bool> keepers_;  // whether it has had a client
  std::map<pid_t, Client> clients_;

  std::set<pid_t> servers_;
};

}  // namespace gpuherd
