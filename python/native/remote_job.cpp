#include "gpuherd/python/native/remote_job.hpp"

#include <sys/mman.h>
#include <sys/socket.h>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/hosts/host_protocol.hpp"
#include "gpuherd/hosts/remote_program.hpp"
#include "gpuherd/model/protocols/version_check.hpp"

namespace gpuherd::python {

using namespace std::chrono_literals;

RemoteJob::RemoteJob(const JobOrder& order, std::array<Fd, 3> streams, PoolJob::State& state)
    : order_(order),
      state_(state),
      pool_(std::move(streams[0])),
      output_{std::move(streams[1]), std::move(streams[2])} {}

JobReport RemoteJob::run() {
  const HostEntry& host = *order_.host;
  proof_ = new_proof_in(std::get<CommandWork>(order_.command.work).folder);
  const std::vector<std::string> words = ssh_to_agent(host, order_.relay);
  const Fd complaints(memfd_create("gpuherd-link", MFD_CLOEXEC));
  auto [ours, theirs] = socket_pair();
  const Process ssh =
      start_child({find_program(words[0], order_.submitter.environment, "/").value_or(words[0]),
                   words,
                   order_.submitter.environment,
                   {theirs.get(), theirs.get(), complaints.get()},
                   "/",
                   SpawnRequest::Group::own_session});
  theirs.reset();
  try {
    await_relay(ours);
    secret_ = make_proof(proof_);
    relay_.emplace(std::exchange(ours, {})).send(RelayProof{.path = proof_});
    while (!end_) turn();
  } catch (const std::exception& error) {
    unlink(proof_.c_str());
    const std::string said(trim(read_text_at(complaints.get(), 400, 0, "ssh")));
    end_ = {.state = has_greeted_ ? JobState::lost : JobState::skipped,
            .reason = printable(said.empty() ? error.what() : said)};
    if (has_greeted_) end_->host = host.name;
    if (!has_greeted_ && state_.wished() != PoolJob::Wish::run) end_->state = JobState::cancelled;
  }
  relay_.reset();
  ours.reset();
  ended_.ring();
  start_thread([process = std::make_shared<Process>(Process(ssh.pid()))] {
    if (!wait_for_exit(process->pid(), 1s)) process->signal(SIGKILL);
    process->reap();
  });
  return *end_;
}

void RemoteJob::await_relay(const Fd& socket) {
  const Clock::time_point deadline = Clock::now() + 90s;
  for (std::string chatter; !chatter.ends_with(kAgentLine);) {
    std::array<pollfd, 2> events{{{socket.get(), POLLIN, 0}, {state_.changed.fd(), POLLIN, 0}}};
    if (!poll_until(events, deadline)) fail("its login takes too long");
    state_.changed.clear();
    if (state_.wished() != PoolJob::Wish::run) fail("it is no longer needed");
    std::array<char, 4 * kKiB> block{};
    const ssize_t got = recv(socket.get(), block.data(), block.size(), MSG_DONTWAIT);
    if (got == 0 || chatter.size() > kMiB)
      fail("it has no gpuherd of this version; `gpuherd hosts add` puts one there");
    chatter.append(block.data(), std::max<ssize_t>(got, 0));
  }
}

void RemoteJob::send_order(const RelayProof& answer) {
  unlink(proof_.c_str());
  if (answer.version != exact_version())
    fail("its Python has gpuherd {}", shortened(answer.version, 40));
  if (answer.secret != secret_) fail("{} is not shared", parent_of(proof_));
  const std::string own = order_.host->name + " ";
  RelayOrder order{order_.command, order_.submitter};
  for (const std::string& devices : order_.avoided) {
    if (devices.starts_with(own)) order.avoided.push_back(devices.substr(own.size()));
  }
  relay_->send(std::move(order));
  told_at_ = {};
}

void RemoteJob::turn() {
  Channel& channel = pool_.channel();
  std::array<pollfd, 3> events{
      {relay_->interest(),
       {channel.fd(), static_cast<short>(channel.unsent_bytes() > 0 ? POLLIN | POLLOUT : POLLIN),
        0},
       {state_.changed.fd(), POLLIN, 0}}};
  poll_.until(events, Clock::now() + kPulsePeriod);
  if (events[2].revents != 0) state_.changed.clear();
  if ((events[1].revents & ~POLLOUT) != 0) take_from_pool();
  tell_wish();
  relay_->exchange();
  while (auto received = relay_->next()) take(received->first, received->second);
  channel.flush(end_ ? Channel::Wait::yes : Channel::Wait::no);
}

void RemoteJob::tell_wish() {
  std::unique_lock lock(state_.mutex);
  const auto wish = std::tuple(state_.wish, state_.is_idle, is_to_leave_);
  lock.unlock();
  if (std::get<0>(wish) == PoolJob::Wish::abandon) fail("it is no longer needed");
  if (std::exchange(told_, wish) == wish && Clock::now() < told_at_ + kPulsePeriod) return;
  told_at_ = Clock::now();
  relay_->send(
      RelayWish{static_cast<std::uint8_t>(std::get<0>(wish)), std::get<1>(wish), is_to_leave_});
}

void RemoteJob::take_from_pool() {
  pool_.channel().fill(Channel::Wait::no);
  while (std::optional<PoolMessage> message = pool_.next()) {
    if (std::holds_alternative<Greeting>(*message)) {
      pool_.channel().take_descriptor();
      board_memory_ = Mapping::shared(pool_.channel().take_descriptor().get(), sizeof(Board));
    }
    is_to_leave_ |= std::holds_alternative<Leave>(*message);
    auto* batch = std::get_if<Batch>(&*message);
    if (batch == nullptr) continue;
    std::ranges::copy(batch->forgotten, std::back_inserter(unsent_.forgotten));
    for (SentPayload& sent : batch->constants) {
      const ConstantId id = sent.subject;
      const Payload& constant = unsent_payloads_.emplace_back(pool_.borrow(std::move(sent)));
      unsent_.payloads.push_back(RelayStream::outline_of(id, constant));
    }
    for (SentPayload& sent : batch->calls) {
      const ConstantId routine = sent.subject;
      calls_.emplace_back(routine, pool_.borrow(std::move(sent)));
    }
    if (!batch->calls.empty()) begin_call();
  }
}

void RemoteJob::begin_call() {
  if (!reinterpret_cast<Board*>(board_memory_->bytes().data())->begin_call()) {
    calls_.clear();
    return pool_.channel().queue(PoolMessage(BatchEnded{}));
  }
  auto [routine, arguments] = std::move(calls_.front());
  calls_.pop_front();
  unsent_.payloads.push_back(RelayStream::outline_of(routine, arguments));
  unsent_payloads_.push_back(std::move(arguments));
  relay_->send(std::exchange(unsent_, {}), std::exchange(unsent_payloads_, {}));
}

void RemoteJob::end_call(Outcome outcome, const Payload& value) {
  Board& board = *reinterpret_cast<Board*>(board_memory_->bytes().data());
  if (outcome != Outcome::broken && value.pieces.empty() && board.has_more_calls() &&
      board.write(outcome, value.pickle))
    return begin_call();
  calls_.clear();
  pool_.queue_releases();
  pool_.channel().queue(
      PoolMessage(BatchEnded{pool_.lend(static_cast<std::uint64_t>(outcome), value)}));
}

void RemoteJob::take(RelayMessage& message, std::vector<Payload>& payloads) {
  if (const auto* answer = std::get_if<RelayProof>(&message)) send_order(*answer);
  if (auto* news = std::get_if<RelayNews>(&message)) take_news(std::move(*news));
  if (const auto* answer = std::get_if<RelayedAnswer>(&message))
    end_call(static_cast<Outcome>(std::min<std::uint64_t>(
                 answer->payloads.at(0).subject, static_cast<std::uint64_t>(Outcome::broken))),
             payloads.at(0));
  if (const auto* written = std::get_if<RelayedOutput>(&message))
    std::ignore = write(output_.at(written->is_error ? 1 : 0).get(), written->bytes.data(),
                        written->bytes.size());
}

void RemoteJob::take_news(RelayNews news) {
  if (news.devices && !std::exchange(has_greeted_, true))
    pool_.channel().queue(
        PoolMessage(Greeting{.devices = order_.host->name + " " + printable(*news.devices),
                             .cap = news.cap}),
        std::array{ended_.fd()});
  end_ = std::move(news.end);
  if (end_ && !end_->devices.empty()) end_->devices[0].insert(0, order_.host->name + " ");
  state_.note(news.is_asked_to_leave, news.counts_as_idle, printable(news.obstacle));
}

}  // namespace gpuherd::python
