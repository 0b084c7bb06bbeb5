#pragma once

#include <vector>

#include "gpuherd/agent/process/keeper/call_runner.hpp"
#include "gpuherd/agent/process/keeper/checkpointer.hpp"
#include "gpuherd/agent/process/keeper/command_runner.hpp"
#include "gpuherd/agent/process/keeper/stage.hpp"
#include "gpuherd/agent/process/keeper/supervisor.hpp"
#include "gpuherd/model/jobs/record_file.hpp"

namespace gpuherd {

// The parent of one command, or of one warm process, at a time. It outlives the dispatcher, since
// only a parent learns an exit code. This class takes the orders and keeps the record.
class Keeper {
 public:
  Keeper(Fd channel, Fd record) : supervisor_(std::move(channel)), file_(std::move(record)) {}

  // Returns when it is idle and no dispatcher wants it any more.
  void serve();

 private:
  // Nothing if the keeper is to leave.
  std::optional<RunCommand> await_command();
  CommandEnded run(RunCommand& command, std::vector<Fd> attached);
  void store_outcome(const RunCommand& command);

  Supervisor supervisor_;
  RecordFile file_;
  KeeperRecord record_;
  Fd grant_;
  Stage stage_;
  Checkpointer checkpointer_{supervisor_, file_, record_};
  CommandRunner commands_{supervisor_, checkpointer_};
  CallRunner calls_{supervisor_, checkpointer_};
};

}  // namespace gpuherd
