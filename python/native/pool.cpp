// Pool: the way of a call.
#include "gpuherd/python/native/pool.hpp"

#include <algorithm>

#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd::python {
namespace {

// A batch that takes longer has calls that are slower than the last were, and others can help.
constexpr std::chrono::milliseconds kLongestBatch{20};
constexpr std::size_t kMostCallsInBatch = 4096;
// Enough to keep the processes busy. The program waits with the rest, which so takes no memory.
constexpr std::size_t kMostWaitingCalls = 1 << 16;
constexpr std::size_t kMostWaitingBytes = 256 * kMiB;
// Past this, a process that prints waits for the program.
constexpr std::size_t kMostUnreadOutputs = 64;

}  // namespace

std::shared_ptr<Pool> Pool::start(JobOrder order, PoolOptions options) {
  auto pool = std::make_shared<Pool>(std::move(order), options);
  start_thread([pool] { pool->run(); });
  return pool;
}

Pool::Pool(JobOrder order, PoolOptions options)
    : order_(std::make_shared<JobOrder>(std::move(order))), options_(options) {}

void Pool::set_initializer(std::shared_ptr<Constant> routine, Payload arguments) {
  const std::scoped_lock lock(mutex_);
  initializer_ = {kInitializer, std::move(routine), std::move(arguments)};
}

void Pool::submit(std::vector<Call> calls) {
  const std::scoped_lock lock(mutex_);
  if (is_terminated_) return;
  for (Call& call : calls) waiting_.add(std::move(call));
  // From here, which spares a lone call the wait for the pool's thread.
  if (waiting_.size() == 1) hand_out();
  if (!waiting_.empty() || options_.timeout ||
      std::ranges::any_of(processes_, &PoolProcess::has_unsent_bytes))
    wake_up_->ring();
}

bool Pool::is_full() const {
  return waiting_.size() >= options_.most_processes &&
         (waiting_.size() >= kMostWaitingCalls || waiting_.bytes() >= kMostWaitingBytes);
}

bool Pool::has_room() {
  const std::scoped_lock lock(mutex_);
  is_room_awaited_ = is_full();
  return !is_room_awaited_;
}

std::size_t Pool::cancel(CallId first, CallId last) {
  const std::scoped_lock lock(mutex_);
  Returns returns;
  for (PoolProcess& process : processes_) {
    if (process.holds_any(first, last)) process.cut_batch_short(returns);
  }
  accept(std::move(returns));
  wake_up_->ring();

  return waiting_.remove(first, last);
}

void Pool::interrupt(CallId first, CallId last) {
  const std::scoped_lock lock(mutex_);
  for (PoolProcess& process : processes_) {
    if (!process.holds_any(first, last) || process.has_calls_ahead()) continue;
    process.is_dismissed = true;
    process.end_by(Clock::now());
    process.take_running_call();
  }
  wake_up_->ring();
}

bool Pool::is_running(CallId call) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(processes_,
                             [&](const PoolProcess& process) { return process.is_running(call); });
}

void Pool::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  wake_up_->ring();
}

void Pool::terminate() {
  const std::scoped_lock lock(mutex_);
  end_all();
  wake_up_->ring();
}

PoolNews Pool::take_news() {
  std::unique_lock lock(mutex_);
  has_news_.wait(lock, [this] { return !news_.empty(); });
  if (news_.output.size() >= kMostUnreadOutputs) wake_up_->ring();
  return std::exchange(news_, {});
}

void Pool::run() {
  std::unique_lock lock(mutex_);
  while (!is_closed_ || !waiting_.empty() || !processes_.empty()) {
    try {
      take_turn(lock);
    } catch (const std::exception& error) {
      break_down(Outcome::lost, {error.what()});
      processes_.clear();
    }
  }
  initializer_ = {};
  news_.is_last = true;
  has_news_.notify_all();
}

void Pool::take_turn(std::unique_lock<std::mutex>& lock) {
  std::vector<pollfd> events{{wake_up_->fd(), POLLIN, 0}};
  for (PoolProcess& process : processes_) {
    std::ranges::copy(process.watched(news_.output.size() < kMostUnreadOutputs),
                      std::back_inserter(events));
  }
  const bool has_news = !news_.empty();
  const Clock::time_point deadline = next_turn_;
  lock.unlock();
  if (has_news) has_news_.notify_one();
  poll_until(events, deadline);
  lock.lock();

  now_ = Clock::now();
  next_turn_ = Clock::time_point::max();
  if (events[0].revents != 0) wake_up_->clear();
  Returns returns;
  std::span<const pollfd> rest = std::span(events).subspan(1);
  for (PoolProcess& process : processes_) {
    process.on_events(rest.first(PoolProcess::kWatched), returns, news_.output);
    rest = rest.subspan(PoolProcess::kWatched);
  }
  accept(std::move(returns));

  for (PoolProcess& process : processes_) advance_stage(process);
  processes_.remove_if([this](PoolProcess& process) { return account_for_end(process); });
  hand_out();
  for (PoolProcess& process : processes_) watch_batch(process);
  resize();
  tell_obstacle();
  if (!is_full() && std::exchange(is_room_awaited_, false)) news_.has_room = true;
}

void Pool::accept(Returns returns) {
  for (Call& call : returns.not_begun) {
    if (call.id != kInitializer && !is_terminated_) waiting_.add(std::move(call));
  }
  for (auto& [call, outcome, value] : returns.finished) {
    if (call.id == kInitializer) {
      if (outcome != Outcome::returned) break_down(Outcome::raised, std::move(value));
    } else if (outcome == Outcome::broke_context) {
      spend_attempt(std::move(call), Outcome::raised, std::move(value));
    } else if (!is_terminated_) {
      failed_starts_ = 0;
      news_.answers.push_back({call.id, outcome, std::move(value)});
    }
  }
}

void Pool::spend_attempt(Call call, Outcome outcome, Payload value) {
  if (is_terminated_) return;
  if (++call.failed_attempts <= options_.retries) return waiting_.add(std::move(call));
  news_.answers.push_back({call.id, outcome, std::move(value)});
}

// The earliest process first. It has the best device, and the later ones can then be given back.
void Pool::hand_out() {
  const auto ready =
      static_cast<std::size_t>(std::ranges::count(processes_, Stage::ready, &PoolProcess::stage));
  for (PoolProcess& process : processes_) {
    if (waiting_.empty()) return;
    if (!process.can_take_batch()) continue;
    const std::size_t calls_left = options_.most_calls_per_process - process.calls_done();
    process.give(waiting_.take_batch(ready, std::min(calls_left, kMostCallsInBatch)));
  }
}

void Pool::watch_batch(PoolProcess& process) {
  if (process.stage() != Stage::ready || !process.has_batch()) return;
  if (process.has_calls_ahead() && !is_due(process.since() + kLongestBatch)) return;
  const bool is_late = options_.timeout && is_due(process.since() + *options_.timeout);
  if (!process.has_calls_ahead() && !is_late) return;

  const bool has_only_that_call = !process.has_calls_ahead();
  Returns returns;
  process.cut_batch_short(returns);
  process.read_output(news_.output);
  accept(std::move(returns));
  next_turn_ = now_;
  if (!has_only_that_call) return;

  process.is_dismissed = true;
  process.end_by(now_);
  if (std::optional<Call> call = process.take_running_call()) {
    spend_attempt(std::move(*call), Outcome::timed_out,
                  {"the call timed out after " + format_duration(*options_.timeout)});
  }
}

void Pool::break_down(Outcome outcome, Payload cause) {
  if (!is_terminated_) news_.answers.push_back({kInitializer, outcome, std::move(cause)});
  end_all();
}

bool Pool::is_due(Clock::time_point time) {
  if (time > now_) next_turn_ = std::min(next_turn_, time);
  return time <= now_;
}

}  // namespace gpuherd::python
