#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"
#include "gpuherd/python/native/board.hpp"
#include "gpuherd/python/native/peer.hpp"
#include "gpuherd/python/native/pinned_copies.hpp"

namespace gpuherd::python {

// A pool, as one of its processes sees it.
class CallSource {
 public:
  struct Call {
    ConstantId routine = 0;
    Payload arguments;
  };

  explicit CallSource(Fd socket);
  CallSource(const CallSource&) = delete;
  CallSource& operator=(const CallSource&) = delete;
  ~CallSource() { pool_.write_off_loans(); }

  // Blocks until there are calls, or constants to forget. False if the process is to leave.
  bool await_batch();
  std::vector<ConstantId> take_forgotten() { return std::exchange(forgotten_, {}); }
  [[nodiscard]] const Payload& constant(ConstantId id) const { return constants_.at(id); }

  // Nothing once the batch has ended.
  std::optional<Call> begin_call();
  void end_call(Outcome outcome, const Payload& value);

 private:
  std::optional<PoolMessage> receive();
  void end_batch(std::optional<SentPayload> last);

  Peer pool_;
  EagerPoll poll_;
  std::optional<Process> program_;
  pid_t program_pid_ = 0;
  std::optional<Mapping> board_memory_;
  Board* board_ = nullptr;
  std::unordered_map<ConstantId, Payload> constants_;
  std::vector<ConstantId> forgotten_;
  std::deque<Call> calls_;
  std::vector<Piece> upcoming_;
  bool may_pin_ = false;
  PinnedCopies pinned_;
  std::optional<WardenLink> warden_;
};

}  // namespace gpuherd::python
