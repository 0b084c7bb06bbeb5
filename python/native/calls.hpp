// The calls of a pool, and what its program hears of them.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpuherd/python/native/peer.hpp"

namespace gpuherd::python {

using Clock = std::chrono::steady_clock;

// A call whose attempt has failed waits at most this long for another device, or for the proof
// that its own was at fault.
inline constexpr std::chrono::seconds kTimeForAnotherDevice{10};

class PoolHosts;

struct PoolOptions {
  std::size_t most_processes = 1;
  std::uint32_t retries = 0;
  std::optional<std::chrono::milliseconds> timeout;
  std::size_t most_calls_per_process = SIZE_MAX;
  std::shared_ptr<PoolHosts> hosts;
  bool shares_cards = false;
};

// An object that a process is sent once, and keeps for as long as this exists.
struct Constant {
  ConstantId id = 0;
  Payload payload;
  std::vector<std::shared_ptr<Constant>> needs;
  // Of a routine: how long its latest calls took, each. The pool's mutex guards it.
  Clock::duration call_time = Clock::duration::max();
};

// So often is a call or an initializer run again that has lacked memory on a shared card.
inline constexpr std::uint8_t kMostLacksOfMemory = 3;

// A process's first call, which runs the initializer.
inline constexpr CallId kInitializer = 0;

struct Call {
  CallId id = 0;
  std::shared_ptr<Constant> routine;  // the function, with all that it refers to
  Payload arguments;
  std::vector<std::string> failed_on;  // the devices of each attempt that has ended its process
  Clock::time_point failed_at;         // of the latest
  std::uint8_t lacks_of_memory = 0;

  // Always false for a process without devices.
  [[nodiscard]] bool has_failed_on(std::string_view devices) const;
};

struct Answer {
  CallId call = 0;
  Outcome outcome = Outcome::returned;
  Payload value;  // a reason in place of the pickle, if it was lost or timed out
};

struct Output {
  std::uint64_t process = 0;
  bool is_error = false;
  std::string bytes;
};

struct PoolNews {
  std::vector<Output> output;  // which was written before the answers
  // One for kInitializer says that the pool is broken. No other follows it.
  std::vector<Answer> answers;
  std::vector<std::string> notices;
  bool has_room = false;
  bool is_last = false;

  [[nodiscard]] bool empty() const {
    return output.empty() && answers.empty() && notices.empty() && !has_room && !is_last;
  }
};

// Those that no process has, in the order of their ids.
class WaitingCalls {
 public:
  void add(Call call);
  // How many there were.
  std::size_t remove(CallId first, CallId last);
  // The next batch for one of that many processes: about as much as makes its round trip
  // negligible. It has no call that has failed on `avoided`, and may so be empty.
  std::vector<Call> take_batch(std::size_t processes, std::size_t most_calls,
                               std::string_view avoided = {});

  [[nodiscard]] const Call& front() const { return calls_.begin()->second; }

  // The arrays worth pinning of the call that comes after so many others.
  [[nodiscard]] Payload large_arrays_after(std::size_t calls) const;
  [[nodiscard]] bool empty() const { return calls_.empty(); }
  [[nodiscard]] std::size_t size() const { return calls_.size(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::map<CallId, Call> calls_;
  std::size_t bytes_ = 0;
};

}  // namespace gpuherd::python
