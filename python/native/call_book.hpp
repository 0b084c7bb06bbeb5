#pragma once

#include <list>

#include "gpuherd/python/native/calls.hpp"
#include "gpuherd/python/native/device_health.hpp"
#include "gpuherd/python/native/pool_process.hpp"
#include "gpuherd/python/native/turn_timer.hpp"

namespace gpuherd::python {

// Decides what becomes of a call that comes back from a process: an answer for the program, or
// another attempt.
class CallBook {
 public:
  CallBook(const PoolOptions& options, DeviceHealth& health, TurnTimer& timer, PoolNews& news)
      : options_(options), health_(health), timer_(timer), news_(news) {}

  WaitingCalls& waiting() { return waiting_; }
  [[nodiscard]] bool has_unanswered() const {
    return !waiting_.empty() || !withheld_.empty() || !resting_.empty();
  }
  [[nodiscard]] std::uint64_t answers_given() const { return answers_given_; }

  // Forgets those among them that no process has, and says how many there were.
  std::size_t remove(CallId first, CallId last);
  void accept(const PoolProcess& process, PoolProcess::Returns returns);
  // For an attempt that has ended its process.
  void spend_attempt(const PoolProcess& process, Call call, Outcome outcome, Payload value);
  // Answers the withheld calls that need wait no longer, or gives them another attempt.
  void review_withheld();

  // Tells the dispatcher and the program that these devices are at fault.
  void blame(const Blame& blame);
  // The same, without the dispatcher.
  void tell_of(const Blame& blame);

  // From now on no call is answered.
  void terminate();
  // The same, but the program is told why.
  void break_down(Outcome outcome, Payload cause);
  [[nodiscard]] bool is_terminated() const { return is_terminated_; }

 private:
  // A call without retries left, whose last attempt may yet turn out to be its device's fault.
  struct Withheld {
    Call call;
    Answer answer;
  };

  // False if its lack of memory has to be its own.
  bool try_again_for_memory(const PoolProcess& process, Call& call);
  void note_failure(const PoolProcess& process, const Call& call);
  [[nodiscard]] bool has_attempts_left(const Call& call) const;

  const PoolOptions& options_;
  DeviceHealth& health_;
  TurnTimer& timer_;
  PoolNews& news_;
  WaitingCalls waiting_;
  std::list<Withheld> withheld_;
  std::list<Call> resting_;  // until a neighbour that may have taken their memory has given way
  std::uint64_t answers_given_ = 0;
  bool is_terminated_ = false;
};

}  // namespace gpuherd::python
