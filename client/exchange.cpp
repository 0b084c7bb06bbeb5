#include "gpuherd/client/exchange.hpp"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/posix/socket.hpp"

namespace gpuherd {

Exchange::Exchange(Connection connection)
    : channel_(std::move(connection.channel)),
      dispatcher_(own_peer(channel_.fd()).value_or(0)),
      dispatcher_started_(look_up_process(dispatcher_).value_or(ProcessEntry{}).started) {}

// Workers are killed with their dispatcher, but one that is dying may still write. A dispatcher
// that lives on has dropped this client's tiles, or killed their workers, within a few seconds.
bool Exchange::await_workers(Clock::time_point deadline) const {
  constexpr std::chrono::seconds kTimeToDrop{5};
  const auto is_orphaned_worker = [this](const ProcessEntry& process) {
    if (process.started < dispatcher_started_) return false;
    if (process.name != "gpuherd-worker" || process.has_ended() ||
        owner_of(process.pid) != owner_of(getpid()))
      return false;
    return !look_up_process(process.parent).value_or(ProcessEntry{}).name.starts_with("gpuherd");
  };
  while ((dispatcher_ != 0 && Clock::now() < broken_at_ + kTimeToDrop &&
          !wait_for_exit(dispatcher_, {})) ||
         std::ranges::any_of(list_processes(), is_orphaned_worker)) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

void Exchange::send(const Request& request, std::span<const int> descriptors) {
  {
    const std::scoped_lock lock(sending_);
    queue_outbox();
    channel_.queue(request, descriptors);
    has_unsent_ = true;
  }
  flush();
}

void Exchange::queue_outbox() {
  std::unique_lock lock(mutex_);
  std::vector<RunOnBuffers> jobs = std::exchange(outbox_, {});
  lock.unlock();
  for (RunOnBuffers& job : jobs) channel_.queue(Request(std::move(job)));
}

void Exchange::flush() {
  if (!has_unsent_) return;
  const std::scoped_lock lock(sending_);
  has_unsent_ = false;
  queue_outbox();
  try {
    channel_.flush(Channel::Wait::yes);
  } catch (const Disconnected&) {
    return;
  }
}

Ticket Exchange::enqueue(const RunOnBuffers& request, const std::shared_ptr<Result>& result) {
  const auto under_way = [this] { return pending_.size() + leases_.jobs_under_way(); };
  const auto has_room = [&] { return under_way() < kMaxBufferJobsPerClient; };
  std::unique_lock lock(mutex_);
  while (!has_room()) {
    lock.unlock();
    flush();
    lock.lock();
    read_until(lock, has_room, Clock::time_point::max());
  }
  const Ticket ticket = ++last_ticket_;
  if (!loss_.empty()) {
    *result = {JobState::lost, loss_};
    return ticket;
  }
  std::vector<Predecessor> after = overlaps_.add(request.launch, ticket);
  std::optional<RunOnBuffers> to_send =
      after.empty() ? leases_.submit(request, ticket, result) : request;
  if (!to_send) return ticket;
  to_send->ticket = ticket;
  to_send->after = std::move(after);
  pending_.emplace(ticket, result);
  outbox_.push_back(std::move(*to_send));
  has_unsent_ = true;
  return ticket;
}

Ticket Exchange::oldest_under_way() const {
  Ticket oldest = leases_.oldest_under_way({last_ticket_.value + 1});
  if (!pending_.empty()) oldest = std::min(oldest, pending_.begin()->first);
  return unseen_failures_.empty() ? oldest : std::min(oldest, *unseen_failures_.begin());
}

bool Exchange::wait(Ticket ticket, const Result& result, Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  if (!read_until(lock, [&] { return is_finished(result.state); }, deadline)) return false;
  if (result.state != JobState::succeeded)
    unseen_failures_.erase(unseen_failures_.begin(), unseen_failures_.upper_bound(ticket));
  return true;
}

bool Exchange::read_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done,
                          Clock::time_point deadline) {
  for (bool first = true; !done() && (first || Clock::now() < deadline); first = false) {
    if (reading_) {
      // Some standard libraries overflow on the last time there is, and would spin.
      changed_.wait_until(lock, std::min(deadline, Clock::now() + std::chrono::hours(1)));
      continue;
    }
    reading_ = true;
    const bool awaits_reply = !pending_.empty() || leases_.is_any_ending();
    lock.unlock();
    std::vector<Reply> replies;
    try {
      if (break_.empty()) replies = read_replies(awaits_reply, deadline);
    } catch (const Error& error) {
      break_ = fmt::format("the dispatcher has gone: {}", error.what());
      broken_at_ = Clock::now();
    }
    const std::string loss = !break_.empty() && await_workers(deadline) ? break_ : "";
    lock.lock();
    reading_ = false;
    for (Reply& reply : replies) note(reply);
    leases_.collect_results();
    overlaps_.note_oldest_under_way(oldest_under_way());
    if (!loss.empty()) {
      loss_ = loss;
      leases_.remove_all(pending_);
      for (const auto& [ticket, result] : std::exchange(pending_, {}))
        *result = {JobState::lost, loss};
    }
    changed_.notify_all();
  }
  return done();
}

void Exchange::note(Reply& reply) {
  if (auto* ended = std::get_if<BufferJobEnded>(&reply)) {
    if (ended->state != JobState::succeeded) unseen_failures_.insert(ended->ticket);
    if (unseen_failures_.size() > kMaxBufferJobsPerClient)
      unseen_failures_.erase(unseen_failures_.begin());
    if (const auto job = pending_.extract(ended->ticket))
      *job.mapped() = {ended->state, std::move(ended->reason), std::move(ended->shares),
                       ended->steps.value_or(StepsSummary{}), std::move(ended->warnings)};
  } else if (const auto* began = std::get_if<LeaseBegan>(&reply)) {
    note(*began);
  } else if (const auto* leased = std::get_if<FormLeased>(&reply)) {
    leases_.add(*leased);
  } else if (const auto* over = std::get_if<LeaseEnded>(&reply)) {
    leases_.remove(over->lease, pending_);
  }
}

void Exchange::note(const LeaseBegan& began) try {
  const Fd memory = channel_.take_descriptor();
  leases_.add(began, Ring(memory.get(), channel_.take_descriptor()));
} catch (const Error&) {
  // A program that is out of descriptors does without.
  return;
}

std::vector<Reply> Exchange::read_replies(bool awaits_reply, Clock::time_point deadline) {
  const auto has_results = [this] { return leases_.has_results(); };
  if (leases_.empty() && deadline == Clock::time_point::max()) {
    channel_.fill(Channel::Wait::yes);
  } else if (!awaits_reply || !channel_.fill(Channel::Wait::no)) {
    if (!awaits_reply && leases_.may_spin())
      spin_until(has_results, [&] { return Clock::now() >= deadline; });
    if (has_results()) return {};
    if (leases_.sleep(channel_.fd(), deadline)) channel_.fill(Channel::Wait::no);
  }
  std::vector<Reply> replies;
  while (std::optional<Reply> reply = channel_.next<Reply>()) {
    if (const auto* refused = std::get_if<Refused>(&*reply)) throw Error(refused->reason);
    replies.push_back(std::move(*reply));
  }
  return replies;
}

void Exchange::count_buffer() {
  const std::scoped_lock lock(mutex_);
  if (buffers_ == kMaxBuffersPerClient) {
    fail("a client may have {} buffers at once; allocate larger ones and slice them",
         kMaxBuffersPerClient);
  }
  ++buffers_;
}

void Exchange::release_buffer(ShareId buffer) {
  send(ReleaseBuffer{buffer});
  const std::scoped_lock lock(mutex_);
  leases_.forget_forms_with(buffer);
  overlaps_.forget(buffer);
  --buffers_;
}

void Exchange::define_kernel(const std::string& id, const KernelSource& source) {
  const std::scoped_lock lock(sending_);
  if (kernels_.contains(id)) return;
  if (kernels_.size() == kMaxKernelsPerClient)
    fail("a client may load {} kernels", kMaxKernelsPerClient);
  channel_.queue(Request(DefineKernel{source}));
  kernels_.insert(id);
}

}  // namespace gpuherd
