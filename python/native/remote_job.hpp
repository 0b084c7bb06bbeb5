#pragma once

#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/python/native/board.hpp"
#include "gpuherd/python/native/relay_protocol.hpp"

namespace gpuherd::python {

// Stands in for a pool's process that runs on another host. To the pool it is that process, and
// passes each call on to the relay there, through a login of its own.
class RemoteJob {
 public:
  RemoteJob(const JobOrder& order, std::array<Fd, 3> streams, PoolJob::State& state);

  JobReport run();

 private:
  void await_relay(const Fd& socket);
  void send_order(const RelayProof& answer);
  void turn();
  void take_from_pool();
  void take(RelayMessage& message, std::vector<Payload>& payloads);
  void take_news(RelayNews news);
  void begin_call();
  void end_call(Outcome outcome, const Payload& value);
  void tell_wish();

  const JobOrder& order_;
  PoolJob::State& state_;
  Peer pool_;
  std::array<Fd, 2> output_;
  WakeUp ended_;  // in place of a pidfd
  std::optional<Mapping> board_memory_;
  std::optional<RelayStream> relay_;
  EagerPoll poll_;
  std::optional<JobReport> end_;
  std::string proof_;
  std::string secret_;
  bool has_greeted_ = false;
  bool is_to_leave_ = false;
  std::tuple<PoolJob::Wish, bool, bool> told_;
  Clock::time_point told_at_;

  RelayedCall unsent_;  // what has come for the next call
  std::vector<Payload> unsent_payloads_;

  std::deque<std::pair<ConstantId, Payload>> calls_;
};

}  // namespace gpuherd::python
