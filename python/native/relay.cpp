#include "gpuherd/python/native/relay.hpp"

#include <sys/socket.h>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/hosts/guest_job.hpp"
#include "gpuherd/hosts/host_protocol.hpp"
#include "gpuherd/hosts/login.hpp"
#include "gpuherd/model/protocols/version_check.hpp"
#include "gpuherd/python/native/pool_process.hpp"
#include "gpuherd/python/native/relay_protocol.hpp"

namespace gpuherd::python {
namespace {

using namespace std::chrono_literals;

class Relay {
 public:
  explicit Relay(Fd socket) : pool_(std::move(socket)) {}

  void run() {
    try {
      while (!has_told_end_ || !pool_.has_sent_all()) turn();
    } catch (const Disconnected&) {
      if (process_) process_->kill();
    }
  }

 private:
  void turn() {
    std::vector<pollfd> events{pool_.interest(), {wake_up_->fd(), POLLIN, 0}};
    if (process_)
      std::ranges::copy(process_->watched(pool_.has_sent_all()), std::back_inserter(events));
    poll_.until(events, Clock::now() + 200ms);
    if (events[1].revents != 0) wake_up_->clear();
    if (process_) tend_process(std::span(events).subspan(2));
    pool_.exchange();
    while (auto received = pool_.next()) take(received->first, received->second);
  }

  void take(RelayMessage& message, std::vector<Payload>& payloads) {
    if (const auto* proof = std::get_if<RelayProof>(&message))
      pool_.send(RelayProof{exact_version(), "", read_proof(proof->path)});
    if (auto* order = std::get_if<RelayOrder>(&message)) start(std::move(*order));
    if (!process_) return;
    if (const auto* call = std::get_if<RelayedCall>(&message)) give(*call, payloads);
    if (const auto* wish = std::get_if<RelayWish>(&message)) heed(*wish);
  }

  void start(RelayOrder order) {
    const Submitter submitter{
        as_on_node(std::move(order.submitter.environment), Environment::current()),
        order.submitter.umask};
    process_.emplace(
        0,
        std::make_shared<JobOrder>(JobOrder{StateFolder::from_environment(),
                                            std::move(order.command),
                                            submitter,
                                            {order.avoided.begin(), order.avoided.end()}}),
        wake_up_);
  }

  void give(const RelayedCall& call, std::vector<Payload>& payloads) {
    for (const ConstantId id : call.forgotten) constants_.erase(id);
    std::vector<std::shared_ptr<Constant>> fresh;
    for (std::size_t at = 0; at + 1 < payloads.size(); ++at) {
      const ConstantId id = call.payloads[at].subject;
      fresh.push_back(constants_[id] =
                          std::make_shared<Constant>(Constant{id, std::move(payloads[at])}));
    }
    // New constants come only with a new routine, which needs them all.
    const std::shared_ptr<Constant> routine = constants_.at(call.payloads.back().subject);
    if (std::erase(fresh, routine) > 0) routine->needs = std::move(fresh);
    if (process_->stage() != PoolProcess::Stage::gone)
      process_->give({{calls_++, routine, std::move(payloads.back())}});
  }

  void heed(const RelayWish& wish) {
    process_->job().set_idle(wish.is_idle);
    process_->job().wish(static_cast<PoolJob::Wish>(
        std::min(wish.wish, static_cast<std::uint8_t>(PoolJob::Wish::cancel))));
    if (wish.is_to_leave && process_->stage() < PoolProcess::Stage::leaving)
      process_->ask_to_leave();
    if (wish.wish >= static_cast<std::uint8_t>(PoolJob::Wish::cancel))
      process_->end_by(Clock::now() + 2s);
    if (!process_->has_batch() && process_->stage() == PoolProcess::Stage::ready)
      process_->send_releases();
  }

  void tend_process(std::span<const pollfd> events) {
    PoolProcess::Returns returns;
    std::vector<Output> output;
    const PoolJob::News job = process_->job().news();
    process_->on_events(events, returns, output);
    if (process_->kill_at() <= Clock::now()) process_->kill();
    if (job.end) process_->on_gone(returns, output);
    if (std::optional<Answer> first = process_->take_initializers_answer())
      returns.finished.push_back({{}, first->outcome, std::move(first->value)});
    if (!returns.finished.empty()) process_->read_output(output);
    for (Output& written : output)
      pool_.send(RelayedOutput{written.is_error, std::move(written.bytes)});
    for (const PoolProcess::Finished& call : returns.finished)
      pool_.send(RelayedAnswer{{RelayStream::outline_of(static_cast<std::uint64_t>(call.outcome),
                                                        call.value)}},
                 {call.value});

    RelayNews news{.is_asked_to_leave = job.is_asked_to_leave,
                   .counts_as_idle = job.counts_as_idle,
                   .obstacle = job.obstacle,
                   .end = job.end,
                   .cap = process_->cap()};
    if (process_->has_greeted()) news.devices = process_->devices();
    const auto gist = std::tuple(news.devices.has_value(), news.is_asked_to_leave,
                                 news.counts_as_idle, news.end.has_value());
    if (std::exchange(told_, gist) == gist && Clock::now() < told_at_ + kPulsePeriod) return;
    told_at_ = Clock::now();
    has_told_end_ = news.end.has_value();
    pool_.send(std::move(news));
  }

  RelayStream pool_;
  EagerPoll poll_;
  std::shared_ptr<WakeUp> wake_up_ = std::make_shared<WakeUp>();
  std::optional<PoolProcess> process_;
  std::map<ConstantId, std::shared_ptr<Constant>> constants_;
  CallId calls_ = kInitializer;
  std::tuple<bool, bool, bool, bool> told_;
  Clock::time_point told_at_;
  bool has_told_end_ = false;
};

}  // namespace

void run_relay() {
  Fd streams = take_over_streams();
  const Fd kept = duplicate(streams.get());
  if (send(streams.get(), kAgentLine.data(), kAgentLine.size(), MSG_NOSIGNAL) < 0) return;
  Relay(std::move(streams)).run();
  // Its last words may still be on their way to standard output, until the pool hangs up.
  pollfd hung_up{kept.get(), POLLRDHUP, 0};
  poll_until({&hung_up, 1}, Clock::now() + 5s);
}

}  // namespace gpuherd::python
