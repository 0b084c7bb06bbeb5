#include "gpuherd/model/protocols/ring.hpp"

#include <sys/socket.h>

#include <array>
#include <atomic>

#include "gpuherd/common/limits.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kClosed = std::uint64_t{1} << 63U;
// Processors fetch cache lines in pairs.
constexpr std::size_t kApart = 128;

}  // namespace

// docs/dev/protocol.md has the offsets.
struct Ring::Layout {
  struct alignas(kApart) Sleeper {
    std::atomic<std::uint64_t> sleeps;
  };

  alignas(kApart) std::atomic<std::uint64_t> submitted;
  alignas(kApart) std::atomic<std::uint64_t> done;
  std::atomic<std::uint32_t> nanoseconds_per_job;
  std::array<Sleeper, 2> sides;
  std::array<SmallJob, kMaxBufferJobsPerClient> jobs;

  std::atomic<std::uint64_t>& sleeps(Side side) {
    return sides.at(static_cast<std::size_t>(side)).sleeps;
  }
};

Fd Ring::create_memory() {
  // Programs that were linked with an earlier release have this layout built in.
  static_assert(sizeof(SmallJob) == 128 && offsetof(Layout, jobs) == 4 * kApart &&
                sizeof(Layout) == (4 * kApart) + (4096 * sizeof(SmallJob)));
  return create_shared_memory(sizeof(Layout));
}

Ring::Ring(int memory, Fd bell)
    : mapping_(Mapping::shared(memory, sizeof(Layout))),
      shared_(reinterpret_cast<Layout*>(mapping_.bytes().data())),
      bell_(std::move(bell)) {}

bool Ring::push(const SmallJob& job, std::uint64_t number) {
  shared_->jobs[number % kMaxBufferJobsPerClient] = job;
  if (!shared_->submitted.compare_exchange_strong(number, number + 1)) return false;
  wake(Side::worker);
  return true;
}

void Ring::finish(std::uint64_t end, std::chrono::nanoseconds each) {
  shared_->nanoseconds_per_job.store(
      static_cast<std::uint32_t>(std::min<std::int64_t>(each.count(), UINT32_MAX)),
      std::memory_order_relaxed);
  shared_->done = end;
  wake(Side::client);
}

void Ring::close() {
  shared_->submitted |= kClosed;
}

bool Ring::is_closed() const {
  return (shared_->submitted & kClosed) != 0;
}

std::uint64_t Ring::submitted() const {
  return shared_->submitted & ~kClosed;
}

std::uint64_t Ring::done() const {
  return shared_->done;
}

std::chrono::nanoseconds Ring::time_per_job() const {
  return std::chrono::nanoseconds(shared_->nanoseconds_per_job.load(std::memory_order_relaxed));
}

SmallJob Ring::job(std::uint64_t number) const {
  const SmallJob job = shared_->jobs[number % kMaxBufferJobsPerClient];
  // Or the compiler could read a member again after it has been checked.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return job;
}

void Ring::announce_sleep(Side own) {
  shared_->sleeps(own) = 1;
}

bool Ring::wake_up(Side own, bool has_rung) {
  shared_->sleeps(own) = 0;
  std::array<char, 64> rings{};
  return !has_rung || recv(bell(), rings.data(), rings.size(), MSG_DONTWAIT) != 0;
}

void Ring::wake(Side other) const {
  std::atomic<std::uint64_t>& sleeps = shared_->sleeps(other);
  if (sleeps != 0 && sleeps.exchange(0) != 0) send(bell(), "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace gpuherd
