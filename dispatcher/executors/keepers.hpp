#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpuherd/common/jobs/record_file.hpp"
#include "gpuherd/dispatcher/executors/executor.hpp"
#include "gpuherd/dispatcher/io/helper.hpp"
#include "gpuherd/dispatcher/setup/setup.hpp"

namespace gpuherd {

// The keeper processes: this dispatcher's own, which are reused, and those that it has adopted.
class Keepers {
 public:
  // Nothing if the outcome cannot be known. No process of the command is left by then.
  using OnEnded = std::function<void(Attempt, const std::optional<CommandEnded>&)>;

  // Looks at what the keepers of earlier dispatchers have left, and has them start nothing more.
  Keepers(const Setup& setup, EventLoop& loop, EventSink& events, OnEnded on_ended);

  // Returns the keeper's pid.
  pid_t run(RunCommand command, std::span<const int> streams);
  void end(Attempt attempt);

  // For an attempt that an earlier dispatcher had running, before the loop's first turn. It is
  // ended through `on_ended` later, as postponed if it never started. Returns its keeper, or 0.
  pid_t take_over(Attempt attempt, bool rebooted);

 private:
  struct Keeper {
    std::string record_path;
    std::optional<Attempt> attempt;
    pid_t pid = 0;
    std::optional<Helper> helper;
    std::optional<Process> adopted;
    std::optional<Watch> adopted_watch;
  };
  using Handle = std::list<Keeper>::iterator;

  Handle spawn();
  void keep_them_running();
  void on_reported(Keeper& keeper, const CommandEnded& outcome);
  void on_exited(Handle keeper);
  // Whether the keeper still lives.
  bool adopt(Handle keeper, const RecordFile& file);
  void give_up(const KeeperRecord& record, const std::string& record_path, bool died_unseen);
  void remove_record(const std::string& path);

  const Setup& setup_;
  EventLoop& loop_;
  EventSink& events_;
  OnEnded on_ended_;
  std::map<std::string, KeeperRecord> inherited_;  // by path, until they are taken over
  bool records_are_complete_;
  Timer wake_timer_;
  std::list<Keeper> keepers_;
};

}  // namespace gpuherd
