#include "gpuherd/python/native/process_pool.hpp"

#include <algorithm>

#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/hosts.hpp"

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
constexpr std::chrono::seconds kFreeingPeriod{1};
constexpr std::chrono::seconds kWaitWorthTelling{5};

}  // namespace

std::shared_ptr<ProcessPool> ProcessPool::start(JobOrder order, PoolOptions options) {
  auto pool = std::make_shared<ProcessPool>(std::move(order), std::move(options));
  start_thread([pool] { pool->run(); });
  return pool;
}

ProcessPool::ProcessPool(JobOrder order, PoolOptions options)
    : options_(std::move(options)),
      scaler_(std::move(order), options_, calls_, health_, timer_, news_, wake_up_) {}

void ProcessPool::set_initializer(std::shared_ptr<Constant> routine, Payload arguments) {
  const std::scoped_lock lock(mutex_);
  scaler_.set_initializer({kInitializer, std::move(routine), std::move(arguments)});
}

void ProcessPool::submit(std::vector<Call> calls) {
  const std::scoped_lock lock(mutex_);
  if (calls_.is_terminated()) return;
  WaitingCalls& waiting = calls_.waiting();
  for (Call& call : calls) waiting.add(std::move(call));
  // A lone call is sent from this thread, which spares it the wait for the pool's.
  if (waiting.size() == 1) hand_out();
  if (!waiting.empty() || options_.timeout ||
      std::ranges::any_of(scaler_.processes(), &PoolProcess::has_unsent_bytes))
    wake_up_->ring();
}

bool ProcessPool::is_full() {
  const WaitingCalls& waiting = calls_.waiting();
  return waiting.size() >= options_.most_processes &&
         (waiting.size() >= kMostWaitingCalls || waiting.bytes() >= kMostWaitingBytes);
}

bool ProcessPool::has_room() {
  const std::scoped_lock lock(mutex_);
  is_room_awaited_ = is_full();
  return !is_room_awaited_;
}

std::size_t ProcessPool::cancel(CallId first, CallId last) {
  const std::scoped_lock lock(mutex_);
  for (PoolProcess& process : scaler_.processes()) {
    if (!process.holds_any(first, last)) continue;
    Returns returns;
    process.cut_batch_short(returns);
    calls_.accept(process, std::move(returns));
  }
  wake_up_->ring();
  return calls_.remove(first, last);
}

void ProcessPool::interrupt(CallId first, CallId last) {
  const std::scoped_lock lock(mutex_);
  for (PoolProcess& process : scaler_.processes()) {
    if (!process.holds_any(first, last) || process.has_calls_ahead()) continue;
    process.is_dismissed = true;
    process.end_by(Clock::now());
    process.take_running_call();
  }
  wake_up_->ring();
}

bool ProcessPool::is_running(CallId call) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(scaler_.processes(),
                             [&](const PoolProcess& process) { return process.is_running(call); });
}

void ProcessPool::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  wake_up_->ring();
}

void ProcessPool::terminate() {
  const std::scoped_lock lock(mutex_);
  calls_.terminate();
  scaler_.end_all();
  wake_up_->ring();
}

PoolNews ProcessPool::take_news() {
  std::unique_lock lock(mutex_);
  has_news_.wait(lock, [this] { return !news_.empty(); });
  if (news_.output.size() >= kMostUnreadOutputs) wake_up_->ring();
  return std::exchange(news_, {});
}

void ProcessPool::run() {
  std::unique_lock lock(mutex_);
  while (!(is_closed_ || calls_.is_terminated()) || calls_.has_unanswered() ||
         !scaler_.processes().empty()) {
    try {
      take_turn(lock);
    } catch (const std::exception& error) {
      calls_.break_down(Outcome::lost, {error.what()});
      scaler_.end_all();
      scaler_.processes().clear();
    }
  }
  scaler_.set_initializer({});
  news_.is_last = true;
  has_news_.notify_all();
}

void ProcessPool::take_turn(std::unique_lock<std::mutex>& lock) {
  std::list<PoolProcess>& processes = scaler_.processes();
  std::vector<pollfd> events{{wake_up_->fd(), POLLIN, 0}};
  for (PoolProcess& process : processes) {
    std::ranges::copy(process.watched(news_.output.size() < kMostUnreadOutputs),
                      std::back_inserter(events));
  }
  const bool has_news = !news_.empty();
  const Clock::time_point deadline = timer_.next_turn();
  lock.unlock();
  if (has_news) has_news_.notify_one();
  poll_until(events, deadline);
  lock.lock();

  timer_.begin_turn();
  if (events[0].revents != 0) wake_up_->clear();
  std::span<const pollfd> rest = std::span(events).subspan(1);
  for (PoolProcess& process : processes) {
    Returns returns;
    process.on_events(rest.first(PoolProcess::kWatched), returns, news_.output);
    calls_.accept(process, std::move(returns));
    rest = rest.subspan(PoolProcess::kWatched);
  }

  scaler_.advance();
  hand_out();
  for (PoolProcess& process : processes) watch_batch(process);
  calls_.review_withheld();
  scaler_.resize(is_closed_);
  free_unused_memory();
  tell_obstacle();
  if (is_room_awaited_ && !is_full()) {
    is_room_awaited_ = false;
    news_.has_room = true;
  }
}

// The earliest process comes first. It has the best device, and the later ones can be given back.
void ProcessPool::hand_out() {
  WaitingCalls& waiting = calls_.waiting();
  const auto ready = static_cast<std::size_t>(
      std::ranges::count(scaler_.processes(), Stage::ready, &PoolProcess::stage));
  for (PoolProcess& process : scaler_.processes()) {
    if (waiting.empty()) return;
    if (!process.can_take_batch() || (!process.has_returned() && awaits_probe(process))) continue;
    // A broken card would fail a whole batch at once, so a process has to earn one.
    const std::size_t most_calls =
        process.has_returned()
            ? std::min(options_.most_calls_per_process - process.calls_done(), kMostCallsInBatch)
            : 1;
    const Call& first = waiting.front();
    std::vector<Call> batch;
    if (first.has_failed_on(process.devices()) && has_other_device_for(first)) {
      batch = waiting.take_batch(ready, most_calls, process.devices());
      if (batch.empty() && !timer_.is_due(first.failed_at + kTimeForAnotherDevice)) continue;
    }
    if (batch.empty()) batch = waiting.take_batch(ready, most_calls);
    const bool is_here = process.job().host() == kLocalHost;
    process.give(std::move(batch), is_here ? waiting.large_arrays_after(ready - 1) : Payload{});
  }
}

bool ProcessPool::awaits_probe(const PoolProcess& process) {
  const std::optional<Clock::time_point> probe = health_.next_probe(process.devices());
  if (!probe || timer_.is_due(*probe)) return false;
  // The exception of a lone call is not put off for a process that is still starting.
  const bool may_await_start =
      calls_.waiting().size() > 1 && health_.is_only_suspect(process.devices());
  return std::ranges::any_of(scaler_.processes(), [&](PoolProcess& other) {
    if (health_.is_suspect(other.devices())) return false;
    return other.can_take_batch() || other.runs_like(calls_.waiting().front()) ||
           (may_await_start && scaler_.is_coming(other));
  });
}

bool ProcessPool::has_other_device_for(const Call& call) {
  return scaler_.may_grow() || std::ranges::any_of(scaler_.processes(), [&](PoolProcess& other) {
           return !call.has_failed_on(other.devices()) &&
                  (other.stage() == Stage::ready || scaler_.is_coming(other));
         });
}

void ProcessPool::watch_batch(PoolProcess& process) {
  if (process.stage() != Stage::ready || !process.has_batch()) return;
  if (process.has_calls_ahead() && !timer_.is_due(process.since() + kLongestBatch)) return;
  const bool is_late = options_.timeout && timer_.is_due(process.since() + *options_.timeout);
  if (!process.has_calls_ahead() && !is_late) return;

  const bool has_only_that_call = !process.has_calls_ahead();
  Returns returns;
  process.cut_batch_short(returns);
  process.read_output(news_.output);
  calls_.accept(process, std::move(returns));
  timer_.turn_again();
  if (!has_only_that_call) return;

  process.is_dismissed = true;
  process.end_by(timer_.now());
  if (std::optional<Call> call = process.take_running_call()) {
    calls_.spend_attempt(process, std::move(*call), Outcome::timed_out,
                         {"the call timed out after " + format_duration(*options_.timeout)});
  }
}

void ProcessPool::free_unused_memory() {
  if (scaler_.processes().empty() || !timer_.is_due(last_freed_ + kFreeingPeriod)) return;
  last_freed_ = timer_.now();
  timer_.turn_at(last_freed_ + kFreeingPeriod);
  for (PoolProcess& process : scaler_.processes()) {
    if (process.can_take_batch()) process.send_releases();
  }
  free_spare_memory(kTimeToReuse);
}

void ProcessPool::tell_obstacle() {
  std::list<PoolProcess>& processes = scaler_.processes();
  if (calls_.waiting().empty() || std::ranges::any_of(processes, &PoolProcess::has_greeted)) {
    unserved_since_.reset();
    return;
  }
  if (!unserved_since_) unserved_since_ = timer_.now();
  if (processes.empty() || has_told_obstacle_ ||
      !timer_.is_due(*unserved_since_ + kWaitWorthTelling))
    return;
  const std::string obstacle = processes.front().job().news().obstacle;
  has_told_obstacle_ = !obstacle.empty();
  if (has_told_obstacle_) news_.notices.push_back("waiting: " + obstacle);
}

}  // namespace gpuherd::python
