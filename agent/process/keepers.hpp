#pragma once

#include <functional>
#include <list>
#include <optional>
#include <span>

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/agent/process/keeper_records.hpp"
#include "gpuherd/agent/process/move_orders.hpp"
#include "gpuherd/common/io/helper.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"
#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

// The keeper processes: this dispatcher's own, which are reused, and those that it has adopted.
class Keepers {
 public:
  // Nothing if the outcome cannot be known. No process of the command is left by then, except one
  // that cannot be killed; its devices then stay occupied.
  using OnEnded = std::function<void(Attempt, const std::optional<CommandEnded>&)>;
  // Processes that held devices in place of a job have gone.
  using OnVacated = std::function<void(WorkId)>;
  struct Timeout {
    std::optional<std::chrono::milliseconds> limit;
    bool is_for_call = false;  // whose process may first have to start
    std::chrono::milliseconds grace{};
  };

  Keepers(const Setup& setup, EventLoop& loop, EventSink& events, Scheduler& scheduler,
          OnEnded on_ended, OnVacated on_vacated);

  // Returns the keeper's pid.
  pid_t run(RunCommand command, std::span<const int> streams, WorkId warm_process);
  void end(Attempt attempt);
  void move(Attempt attempt, const Move& order, MoveOrders::OnMoved done);
  [[nodiscard]] GrantId grant_of(Attempt attempt) const;

  // The id of the process that this keeper has kept from its last call, or 0.
  [[nodiscard]] WorkId warm_process_of(pid_t keeper) const;
  [[nodiscard]] bool has_warm_process(WorkId process) const;
  void end_warm_process(WorkId process);
  // The allocations of processes that belong to no job any more, each with its explanation.
  [[nodiscard]] std::vector<std::string> describe_orphans() const;
  // After the node has gained devices.
  void book_orphans_again();

  // These three are called in this order, before the loop's first turn.
  void inherit();
  // For an attempt that an earlier dispatcher had running. It is ended through `on_ended` later, as
  // postponed if it never started. Returns its keeper, or 0.
  pid_t take_over(const KeeperRecord& wanted, Timeout timeout, bool rebooted);
  // A command that no job has claimed may run on, and keeps its devices until it ends.
  void finish_takeover();

 private:
  struct Keeper {
    KeeperRecords::Location location;
    KeeperRecord command;            // the latest
    std::optional<Attempt> attempt;  // while the queue waits for its end
    WorkId occupation;               // what holds its devices in place of a job, or 0
    bool is_spent = false;           // has been killed
    bool is_watched = false;         // so its death is seen before its pid can be given out again
    // When it has had its chance to end the command, and what the outcome is then.
    Time overrule_at = Time::max();
    CommandEnded verdict;
    Seconds patience{};

    std::optional<Helper> helper;
    std::optional<Process> adopted;
    std::optional<Watch> adopted_watch;
  };
  using Handle = std::list<Keeper>::iterator;
  static constexpr Seconds kSupervisionPeriod{2};

  Handle spawn();
  void set_time_limit(Keeper& keeper, Timeout timeout, Seconds elapsed);
  void supervise();

  void on_reported(Keeper& keeper, const CommandEnded& outcome);
  void on_exited(Handle keeper);
  void adopt(Handle keeper);
  void end_without(Keeper& keeper, const std::optional<CommandEnded>& outcome);
  WorkId occupy(const KeeperRecord& command);
  void vacate(WorkId occupation);
  void remove_record(const KeeperRecords::Location& location);

  const Setup& setup_;
  EventLoop& loop_;
  EventSink& events_;
  Scheduler& scheduler_;
  OnEnded on_ended_;
  OnVacated on_vacated_;
  KeeperRecords records_;
  bool has_job_without_record_ = false;
  Timer supervision_timer_;
  MoveOrders moves_{loop_};
  std::map<AllocationId, KeeperRecord> orphans_;
  std::list<Keeper> inherited_;  // until they are taken over
  std::list<Keeper> keepers_;
};

}  // namespace gpuherd
