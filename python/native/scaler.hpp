#pragma once

#include <list>
#include <memory>
#include <optional>

#include "gpuherd/python/native/call_book.hpp"

namespace gpuherd::python {

// Starts and ends a pool's processes, so that it has as many in the queue as its calls can use.
class Scaler {
 public:
  Scaler(JobOrder order, PoolOptions& options, CallBook& calls, DeviceHealth& health,
         TurnTimer& timer, PoolNews& news, std::shared_ptr<const WakeUp> wake_up);

  // In the order in which they were asked for.
  std::list<PoolProcess>& processes() { return processes_; }
  void set_initializer(Call initializer) { initializer_ = std::move(initializer); }

  // Takes each process to its next stage, and accounts for those that have ended.
  void advance();
  // For after calls were handed out. A closed pool lets its processes go once no call is left.
  void resize(bool is_closed);
  void end_all();

  // Whether it is not ready yet, but will be without waiting for a device.
  bool is_coming(PoolProcess& process);
  // Whether another process could be asked for, and get a device.
  [[nodiscard]] bool may_grow() const;

 private:
  using Stage = PoolProcess::Stage;

  // A process that did not get through its initializer, for a cause that is not known yet.
  struct FailedStart {
    Blame blame;
    Clock::time_point asked_at;
    Outcome outcome = Outcome::raised;
    Payload cause;
  };

  void advance_stage(PoolProcess& process);
  // For one that waits on its host while another has room.
  void move_if_stuck(PoolProcess& process, const PoolJob::News& news);
  void note_end_of_initializer(PoolProcess& process);
  // Whether nothing more is to be learned of it.
  bool account_for_end(PoolProcess& process);
  void replace_with_larger(PoolProcess& process);
  void leave_mps(const JobReport& spoiled);
  void account_for_refusal(const std::string& host, const JobReport& end);
  void account_for_early_end(PoolProcess& process, const std::optional<JobReport>& end);
  void note_failed_start(PoolProcess& process, Outcome outcome, Payload cause);
  void judge_failed_starts();
  void break_down(Outcome outcome, Payload cause);
  [[nodiscard]] std::size_t most_processes() const;
  void dismiss(PoolProcess& process);

  JobOrder order_;
  PoolOptions& options_;
  CallBook& calls_;
  DeviceHealth& health_;
  TurnTimer& timer_;
  PoolNews& news_;
  std::shared_ptr<const WakeUp> wake_up_;

  Call initializer_;
  std::list<PoolProcess> processes_;
  std::uint64_t processes_started_ = 0;
  std::list<FailedStart> failed_starts_;
  std::set<std::string> told_refusals_;
  std::size_t early_ends_ = 0;       // since a call was last answered
  std::size_t lacks_of_memory_ = 0;  // of initializers, since one last returned
  std::uint64_t answers_at_early_end_ = 0;
  Clock::time_point last_ready_;   // when an initializer last returned
  Clock::time_point last_demand_;  // when a call last waited
};

}  // namespace gpuherd::python
