#include "gpuherd/python/native/call_source.hpp"

#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd::python {

namespace {

// Its keeper has heard of it too, and is about to end it in the proper way.
[[noreturn]] void leave_damaged_server() {
  std::this_thread::sleep_for(std::chrono::seconds(30));
  _exit(1);
}

}  // namespace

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
  const Greeting own{
      .devices = environment_variable("GPUHERD_DEVICES").value_or(""),
      .is_mps_client = environment_variable(kMpsPipeVariable).has_value(),
      .cap = parse_digits(environment_variable(kMpsCapVariable).value_or("")).value_or(0)};
  // A call's end waits only for the copies of the current card.
  may_pin_ = own.devices.find(',') == std::string::npos;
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
  if (calls_.empty() && may_pin_) pinned_.prepare(std::exchange(upcoming_, {}));
  return call;
}

void CallSource::end_call(Outcome outcome, const Payload& value) {
  using Kind = WardenRequest::Kind;
  const Kind question = outcome == Outcome::returned ? Kind::check_success : Kind::check_failure;
  if (warden_ && !warden_->ask(question).damage.empty()) leave_damaged_server();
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
