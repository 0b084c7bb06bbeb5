#pragma once

#include <optional>
#include <set>

#include "gpuherd/model/protocols/keeper_protocol.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"

namespace gpuherd {

// A command's or a warm process's share in an MPS server.
class MpsMembership {
 public:
  // Points the command's variables at the server. Throws a StartFailure if it has to wait.
  void join(RunCommand& command, CommandEnded& outcome);
  void leave();
  [[nodiscard]] bool is_member() const { return !pipe_folder_.empty(); }
  // Readable once the server is damaged; -1 without one.
  [[nodiscard]] int fd() const { return warden_ ? warden_->fd() : -1; }

  // Before any process below this one gets a signal.
  void terminate_clients();
  // Fails an attempt whose server has been damaged, whatever it has returned.
  void judge(CommandEnded& outcome);

 private:
  std::optional<WardenLink> warden_;
  std::string pipe_folder_;
  bool is_own_server_ = false;
  std::set<pid_t> terminated_;
};

}  // namespace gpuherd
