#pragma once

#include <functional>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpuherd/common/jobs/record_file.hpp"
#include "gpuherd/dispatcher/core.hpp"
#include "gpuherd/dispatcher/io/helper.hpp"

namespace gpuherd {

// The keeper processes: this dispatcher's own, which are reused, and those that it has adopted.
class Keepers {
 public:
  // Nothing if the outcome cannot be known. No process of the command is left by then.
  using OnEnded = std::function<void(Attempt, const std::optional<CommandEnded>&)>;

  Keepers(const Core& core, OnEnded on_ended) : core_(core), on_ended_(std::move(on_ended)) {}

  // Returns the keeper's pid.
  pid_t run(RunCommand command, std::span<const int> streams);
  void end(Attempt attempt);

  // Takes over from an earlier dispatcher that had these attempts running. Each is ended through
  // `on_ended`, now or later, and those that never started as postponed. Returns each one's keeper,
  // or 0 if it has been ended already.
  std::vector<pid_t> take_over(const std::vector<Attempt>& attempts, bool rebooted);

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
  void on_reported(Keeper& keeper, const CommandEnded& outcome);
  void on_exited(Handle keeper);
  // Whether the keeper still lives.
  bool adopt(Handle keeper, const RecordFile& file);
  void give_up(Attempt attempt, pid_t keeper_pid, const std::string& record_path, bool died_unseen);
  void remove_record(const std::string& path);

  Core core_;
  OnEnded on_ended_;
  std::list<Keeper> keepers_;
};

}  // namespace gpuherd
