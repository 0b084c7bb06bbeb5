#pragma once

#include "gpuherd/agent/process/keeper/file_watch.hpp"
#include "gpuherd/agent/process/keeper/port.hpp"
#include "gpuherd/code/frozen_copy.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// What a keeper sets up around a command or a warm process, and takes down again: its ports, its
// frozen copy and its container. It also stamps the files that each job names.
class Stage {
 public:
  // Changes the order into the one that is really run. Throws a StartFailure.
  void set_up(RunCommand& command);
  // True if a warm process has to end before what it has written can go into the project.
  [[nodiscard]] bool needs_process_to_end(pid_t process) const;
  // After each job, and once more when a warm process has gone.
  void take_down(CommandEnded& outcome);

 private:
  void give_ports(RunCommand& command);
  void enter_copy(RunCommand& command);
  void begin_in_copy(RunCommand& command);
  void note_changes();
  void stamp(CommandEnded& outcome);
  void fill_outbox(CommandEnded& outcome);
  void hand_back_outputs(CommandEnded& outcome);

  Port port_;
  Port master_port_;
  std::optional<FrozenCopy> copy_;
  std::optional<StandIns> stand_ins_;
  InputStamps stamps_;
  NamedFiles named_;
  InputStamps::Stamps at_start_;
  FileWatch watch_;
  std::string code_store_;
};

}  // namespace gpuherd
