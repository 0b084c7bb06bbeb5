#include "gpuherd/python/native/pool_process.hpp"

#include <fcntl.h>

#include <algorithm>

#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/command_outcome.hpp"

namespace gpuherd::python {
namespace {

// The end to write to.
Fd open_pipe(Fd& outlet) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot create a pipe");
  outlet = Fd(ends[0]);
  fcntl(outlet.get(), F_SETFL, O_NONBLOCK);
  return Fd(ends[1]);
}

}  // namespace

PoolProcess::PoolProcess(std::uint64_t number, const std::shared_ptr<const JobOrder>& order,
                         const std::shared_ptr<const WakeUp>& on_news, std::pair<Fd, Fd> sockets,
                         const Fd& board)
    : number_(number),
      peer_(std::move(sockets.first)),
      board_memory_(Mapping::shared(board.get(), sizeof(Board))),
      board_(*reinterpret_cast<Board*>(board_memory_.bytes().data())),
      job_(order, {std::move(sockets.second), open_pipe(output_[0]), open_pipe(output_[1])},
           on_news) {
  peer_.channel().send(PoolMessage(Greeting{getpid()}),
                       std::array{Process(getpid()).fd(), board.get()});
}

PoolProcess::PoolProcess(std::uint64_t number, const std::shared_ptr<const JobOrder>& order,
                         const std::shared_ptr<const WakeUp>& on_news)
    : PoolProcess(number, order, on_news, socket_pair(), create_shared_memory(sizeof(Board))) {}

void PoolProcess::enter(Stage stage) {
  if (stage <= stage_) return;
  stage_ = stage;
  since_ = Clock::now();
}

Blame PoolProcess::blame_for(std::string reason) const {
  const PoolJob::News news = job_.news();
  // A process that has died before its greeting has its devices in the report of its end.
  return {.folder = job_.folder(),
          .job = news.id,
          .devices = devices_.empty() && news.end ? join(news.end->devices, ",") : devices_,
          .reason = std::move(reason)};
}

bool PoolProcess::holds_any(CallId first, CallId last) const {
  return !batch_.empty() && batch_.front().id <= last && first <= batch_.back().id;
}

bool PoolProcess::is_running(CallId call) const {
  const auto found = std::ranges::lower_bound(batch_, call, {}, &Call::id);
  return found != batch_.end() && found->id == call &&
         answered_ + (found - batch_.begin()) < board_.begun();
}

void PoolProcess::flush() try {
  if (is_connected_) peer_.channel().flush(Channel::Wait::no);
} catch (const Disconnected&) {
  return;  // What it has sent is still to be read.
}

void PoolProcess::add_constant(const std::shared_ptr<Constant>& constant, Batch& message) {
  if (!constants_.try_emplace(constant->id, constant).second) return;
  for (const std::shared_ptr<Constant>& needed : constant->needs) add_constant(needed, message);
  message.constants.push_back(peer_.lend(constant->id, constant->payload));
}

void PoolProcess::list_forgotten(Batch& message) {
  for (const auto& [id, constant] : constants_) {
    if (constant.expired()) message.forgotten.push_back(id);
  }
  for (const ConstantId id : message.forgotten) constants_.erase(id);
}

void PoolProcess::give(std::vector<Call> batch, const Payload& upcoming) {
  Batch message{.upcoming = peer_.lend(0, upcoming)};
  routine_ = batch.front().routine;
  add_constant(routine_, message);
  if (!message.constants.empty()) list_forgotten(message);
  for (Call& call : batch) {
    message.calls.push_back(peer_.lend(routine_->id, call.arguments));
    batch_.push_back(std::move(call));
  }
  board_.open(static_cast<std::uint32_t>(batch_.size()));
  has_batch_ = true;
  answered_ = board_position_ = 0;
  since_ = given_at_ = Clock::now();
  job_.set_idle(false);
  peer_.queue_releases();
  peer_.channel().queue(PoolMessage(std::move(message)));
  flush();
}

void PoolProcess::send_releases() {
  Batch message;
  list_forgotten(message);
  peer_.queue_releases();
  if (!message.forgotten.empty()) peer_.channel().queue(PoolMessage(std::move(message)));
  flush();
}

void PoolProcess::keep_first(std::size_t calls, Returns& returns) {
  for (; batch_.size() > calls; batch_.pop_back()) {
    if (batch_.back().id != kInitializer) returns.not_begun.push_back(std::move(batch_.back()));
  }
}

void PoolProcess::cut_batch_short(Returns& returns) {
  const std::uint32_t begun = board_.close();
  read_board(returns);
  keep_first(begun - answered_, returns);
  if (!is_cut_short_ && begun > 1) since_ = Clock::now();
  is_cut_short_ = true;
}

void PoolProcess::ask_to_leave() {
  enter(Stage::leaving);
  peer_.queue_releases();
  peer_.channel().queue(PoolMessage(Leave{}));
  flush();
}

void PoolProcess::end_by(Clock::time_point deadline) {
  enter(Stage::leaving);
  job_.wish(PoolJob::Wish::cancel);
  // A client of MPS that is killed before its keeper has terminated it would damage the server.
  kill_at_ = std::min(kill_at_, deadline + std::chrono::seconds(is_mps_client_ ? 60 : 0));
}

void PoolProcess::kill() {
  if (handle_) handle_->signal(SIGKILL);
  kill_at_ = Clock::time_point::max();
}

std::optional<Call> PoolProcess::take_running_call() {
  if (batch_.empty()) return std::nullopt;
  return std::move(std::exchange(batch_, {}).front());
}

std::array<pollfd, PoolProcess::kWatched> PoolProcess::watched(bool with_output) {
  const auto events = static_cast<short>(has_unsent_bytes() ? POLLIN | POLLOUT : POLLIN);
  const bool lives = stage_ != Stage::gone;
  return {{{lives && is_connected_ ? peer_.channel().fd() : -1, events, 0},
           {lives && handle_ ? handle_->fd() : -1, POLLIN, 0},
           {with_output ? output_[0].get() : -1, POLLIN, 0},
           {with_output ? output_[1].get() : -1, POLLIN, 0}}};
}

void PoolProcess::on_events(std::span<const pollfd> events, Returns& returns,
                            std::vector<Output>& output) {
  if ((events[0].revents & POLLOUT) != 0) flush();
  if ((events[0].revents & ~POLLOUT) != 0) receive(returns);
  if (events[2].revents != 0 || events[3].revents != 0) read_output(output);
  if (events[1].revents != 0) on_gone(returns, output);
}

void PoolProcess::on_gone(Returns& returns, std::vector<Output>& output) {
  if (stage_ == Stage::gone) return;
  kill();
  while (receive(returns)) continue;
  if (has_batch_) cut_batch_short(returns);
  read_output(output);
  enter(Stage::gone);
}

// Whether anything had arrived.
bool PoolProcess::receive(Returns& returns) try {
  if (!is_connected_ || !peer_.channel().fill(Channel::Wait::no)) return false;
  while (std::optional<PoolMessage> message = peer_.next()) {
    if (auto* ended = std::get_if<BatchEnded>(&*message)) {
      on_batch_ended(std::move(*ended), returns);
    } else {
      devices_ = std::get<Greeting>(*message).devices;
      is_mps_client_ = std::get<Greeting>(*message).is_mps_client;
      cap_ = std::get<Greeting>(*message).cap;
      handle_.emplace(peer_.channel().take_descriptor());
      enter(Stage::starting);
    }
  }
  return true;
} catch (const Disconnected&) {
  return is_connected_ = false;
}

void PoolProcess::on_batch_ended(BatchEnded message, Returns& returns) {
  read_board(returns);
  if (message.last) {
    const auto outcome = static_cast<Outcome>(message.last->subject);
    finish_call(outcome, peer_.borrow(std::move(*message.last)), returns);
  }
  keep_first(0, returns);
  has_batch_ = is_cut_short_ = false;
  since_ = Clock::now();
  std::exchange(routine_, {})->call_time =
      std::max((since_ - given_at_) / std::max(answered_, 1U), Clock::duration(1));
}

void PoolProcess::read_board(Returns& returns) {
  while (const std::optional<Board::Entry> entry = board_.read(board_position_))
    finish_call(entry->outcome, {std::string(entry->pickle)}, returns);
}

void PoolProcess::finish_call(Outcome outcome, Payload value, Returns& returns) {
  // It has been given up as timed out.
  if (batch_.empty()) return;
  ++answered_;
  if (outcome == Outcome::broken) enter(Stage::leaving);
  if (cap_ > 0 && outcome != Outcome::returned && tells_of_full_gpu(value.pickle))
    has_hit_cap_ = true;
  if (batch_.front().id == kInitializer) {
    has_been_ready_ = outcome == Outcome::returned;
    if (has_been_ready_) enter(Stage::ready);
    initializers_answer_ = {kInitializer, outcome, std::move(value)};
  } else {
    ++calls_done_;
    has_returned_ = has_returned_ || outcome == Outcome::returned;
    returns.finished.push_back({std::move(batch_.front()), outcome, std::move(value)});
  }
  batch_.pop_front();
}

void PoolProcess::read_output(std::vector<Output>& output) {
  for (Fd& stream : output_) {
    std::array<char, 64 * kKiB> block;  // all that a pipe holds
    const ssize_t got = read(stream.get(), block.data(), block.size());
    if (got == 0) stream.reset();
    if (got > 0)
      output.push_back({number_, &stream == &output_[1], std::string(block.data(), got)});
  }
}

}  // namespace gpuherd::python
