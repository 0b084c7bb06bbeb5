#include "gpuherd/python/native/call_source.hpp"

#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/process_tree.hpp"

namespace gpuherd::python {

CallSource::CallSource(Fd socket) : pool_(std::move(socket)) {
  Channel& channel = pool_.channel();
  const std::optional<PoolMessage> greeting = receive();
  if (!greeting) throw Disconnected("this process belongs to a pool that has gone");
  program_pid_ = std::get<Greeting>(*greeting).pid;
  program_.emplace(channel.take_descriptor());
  board_memory_ = Mapping::shared(channel.take_descriptor().get(), sizeof(Board));
  board_ = reinterpret_cast<Board*>(board_memory_->bytes().data());
  if (const auto socket_of_warden = environment_variable(kWardenVariable))
    warden_.emplace(*socket_of_warden);
  const Greeting own{.devices = environment_variable("GPUHERD_DEVICES").value_or(""),
                     .is_mps_client = warden_.has_value()};
  channel.send(PoolMessage(own), std::array{Process(getpid()).fd()});
}

// The socket may stay open when the program ends, in a child that it has forked.
std::optional<PoolMessage> CallSource::receive() try {
  Channel& channel = pool_.channel();
  while (true) {
    if (std::optional<PoolMessage> message = pool_.next()) return message;
    std::array<pollfd, 2> events{
        {{channel.fd(), POLLIN, 0}, {program_ ? program_->fd() : -1, POLLIN, 0}}};
    if (!poll_.until(events, std::chrono::steady_clock::now() + kTimeToReuse)) {
      // A stopped program could not pass on that another job needs the card.
      if (look_up_process(program_pid_).value_or(ProcessEntry{}).is_stopped) return std::nullopt;
      pinned_.clear();
      pool_.queue_releases();
      channel.flush(Channel::Wait::yes);
      free_spare_memory(kTimeToReuse);
    }
    if (events[1].revents != 0) return std::nullopt;
    if (events[0].revents != 0) channel.fill(Channel::Wait::no);
  }
} catch (const Disconnected&) {
  return std::nullopt;
}

bool CallSource::await_batch() {
  std::optional<PoolMessage> message = receive();
  Batch* const batch = message ? std::get_if<Batch>(&*message) : nullptr;
  if (batch == nullptr) {
    pinned_.clear();
    free_spare_memory({});
    return false;
  }
  forgotten_ = std::move(batch->forgotten);
  for (const ConstantId id : forgotten_) constants_.erase(id);
  for (SentPayload& sent : batch->constants) {
    const ConstantId id = sent.subject;
    constants_[id] = pool_.borrow(std::move(sent));
  }
  for (SentPayload& sent : batch->calls) {
    const ConstantId routine = sent.subject;
    calls_.push_back({routine, pool_.borrow(std::move(sent))});
  }
  upcoming_ = pool_.borrow(std::move(batch->upcoming)).pieces;
  return true;
}

std::optional<CallSource::Call> CallSource::begin_call() {
  if (calls_.empty()) return std::nullopt;
  if (!board_->begin_call()) {
    end_batch(std::nullopt);
    return std::nullopt;
  }
  Call call = std::move(calls_.front());
  calls_.pop_front();
  pinned_.take(call.arguments.pieces);
  if (calls_.empty()) pinned_.prepare(std::exchange(upcoming_, {}));
  return call;
}

void CallSource::end_call(Outcome outcome, const Payload& value) {
  using Kind = WardenRequest::Kind;
  // Nothing from a damaged server is an answer. The keeper has heard of it too, and ends this
  // process.
  while (warden_ &&
         !warden_->ask(outcome == Outcome::returned ? Kind::check_success : Kind::check_failure)
              .damage.empty())
    std::this_thread::sleep_for(std::chrono::seconds(1));
  const bool goes_on = outcome != Outcome::broken && value.pieces.empty() &&
                       board_->has_more_calls() && board_->write(outcome, value.pickle);
  if (!goes_on) end_batch(pool_.lend(static_cast<std::uint64_t>(outcome), value));
}

void CallSource::end_batch(std::optional<SentPayload> last) try {
  calls_.clear();
  upcoming_.clear();
  pool_.queue_releases();
  pool_.channel().send(PoolMessage(BatchEnded{std::move(last)}));
} catch (const Disconnected&) {
  return;  // `await_batch` finds that too.
}

}  // namespace gpuherd::python
