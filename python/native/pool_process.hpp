#pragma once

#include <poll.h>

#include <deque>
#include <optional>

#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/python/native/board.hpp"
#include "gpuherd/python/native/calls.hpp"
#include "gpuherd/python/native/pool_job.hpp"

namespace gpuherd::python {

// One process of a pool, from its submission to its end: its job, its socket and its batch. It
// decides nothing.
class PoolProcess {
 public:
  // `starting` lasts from its greeting until the initializer has returned.
  enum class Stage : std::uint8_t { queued, starting, ready, leaving, gone };
  static constexpr std::size_t kWatched = 4;

  struct Finished {
    Call call;
    Outcome outcome = Outcome::returned;
    Payload value;
  };

  // The calls that have come back from it, apart from the initializer.
  struct Returns {
    std::vector<Finished> finished;
    std::vector<Call> not_begun;
  };

  PoolProcess(std::uint64_t number, const std::shared_ptr<const JobOrder>& order,
              const std::shared_ptr<const WakeUp>& on_news);

  [[nodiscard]] Stage stage() const { return stage_; }
  [[nodiscard]] bool has_greeted() const { return handle_.has_value(); }
  [[nodiscard]] bool has_been_ready() const { return has_been_ready_; }
  // From a call other than the initializer.
  [[nodiscard]] bool has_returned() const { return has_returned_; }
  // As in GPUHERD_DEVICES. Empty before its greeting.
  [[nodiscard]] const std::string& devices() const { return devices_; }
  // That MPS puts on its memory, or 0.
  [[nodiscard]] std::uint64_t cap() const { return cap_; }
  [[nodiscard]] bool has_hit_cap() const { return has_hit_cap_; }
  [[nodiscard]] Blame blame_for(std::string reason) const;
  [[nodiscard]] Clock::time_point asked_at() const { return asked_at_; }
  [[nodiscard]] bool has_batch() const { return has_batch_; }
  // Whether its batch has several calls, and it may still begin more of them.
  [[nodiscard]] bool has_calls_ahead() const { return !is_cut_short_ && batch_.size() > 1; }
  [[nodiscard]] bool can_take_batch() const { return stage_ == Stage::ready && !has_batch_; }
  // That it has been given and has not answered.
  [[nodiscard]] std::size_t calls() const { return batch_.size(); }
  [[nodiscard]] std::size_t calls_done() const { return calls_done_; }
  [[nodiscard]] bool holds_any(CallId first, CallId last) const;
  [[nodiscard]] bool is_running(CallId call) const;
  // Whether its batch is of the same function.
  [[nodiscard]] bool runs_like(const Call& call) const {
    return stage_ == Stage::ready && routine_ == call.routine;
  }
  // When it last got or ended a batch, had the batch cut short, or changed its stage.
  [[nodiscard]] Clock::time_point since() const { return since_; }
  [[nodiscard]] bool has_unsent_bytes() { return peer_.channel().unsent_bytes() > 0; }
  PoolJob& job() { return job_; }
  [[nodiscard]] const PoolJob& job() const { return job_; }

  void give(std::vector<Call> batch, const Payload& upcoming = {});
  // Leaves it the call that it is running.
  void cut_batch_short(Returns& returns);
  // Has it free what is no longer needed.
  void send_releases();
  void ask_to_leave();
  // Its job is cancelled, and if that does not end it by then, `kill` is due.
  void end_by(Clock::time_point deadline);
  [[nodiscard]] Clock::time_point kill_at() const { return kill_at_; }
  void kill();
  // Of a batch that has been cut short. Its answer is then ignored.
  std::optional<Call> take_running_call();
  std::optional<Answer> take_initializers_answer() {
    return std::exchange(initializers_answer_, {});
  }

  // Its socket, its end, and its two streams.
  [[nodiscard]] std::array<pollfd, kWatched> watched(bool with_output);
  void on_events(std::span<const pollfd> events, Returns& returns, std::vector<Output>& output);
  void read_output(std::vector<Output>& output);
  // It has ended, or never will begin.
  void on_gone(Returns& returns, std::vector<Output>& output);

  // The pool's notes on it.
  bool is_dismissed = false;  // so its end is no news
  bool is_withdrawn = false;

 private:
  PoolProcess(std::uint64_t number, const std::shared_ptr<const JobOrder>& order,
              const std::shared_ptr<const WakeUp>& on_news, std::pair<Fd, Fd> sockets,
              const Fd& board);

  void enter(Stage stage);
  void flush();
  void add_constant(const std::shared_ptr<Constant>& constant, Batch& message);
  void list_forgotten(Batch& message);
  bool receive(Returns& returns);
  void on_batch_ended(BatchEnded message, Returns& returns);
  void read_board(Returns& returns);
  void finish_call(Outcome outcome, Payload value, Returns& returns);
  void keep_first(std::size_t calls, Returns& returns);

  std::uint64_t number_;
  Stage stage_ = Stage::queued;
  Clock::time_point asked_at_ = Clock::now();
  Clock::time_point since_ = asked_at_;
  Clock::time_point kill_at_ = Clock::time_point::max();
  Peer peer_;
  bool is_connected_ = true;
  bool is_mps_client_ = false;
  std::uint64_t cap_ = 0;
  bool has_hit_cap_ = false;
  bool has_been_ready_ = false;
  bool has_returned_ = false;
  std::string devices_;
  std::optional<Answer> initializers_answer_;
  std::array<Fd, 2> output_;
  Mapping board_memory_;
  Board& board_;
  PoolJob job_;
  std::optional<Process> handle_;

  std::map<ConstantId, std::weak_ptr<Constant>> constants_;  // that it has
  bool has_batch_ = false;
  bool is_cut_short_ = false;
  std::deque<Call> batch_;
  std::shared_ptr<Constant> routine_;  // of the batch
  Clock::time_point given_at_;
  std::uint32_t answered_ = 0;  // of the batch
  std::uint32_t board_position_ = 0;
  std::size_t calls_done_ = 0;
};

}  // namespace gpuherd::python
