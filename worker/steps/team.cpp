#include "gpuherd/worker/steps/team.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <numeric>

#include "gpuherd/common/arrays/values.hpp"
#include "gpuherd/model/protocols/worker_protocol.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kCounterBytes = kTeamSeatBytes - (2 * Team::kSlotBytes);
constexpr std::chrono::microseconds kSpin{50};
constexpr timespec kTimeBetweenLooks{0, 20'000'000};

}  // namespace

// The standard's `wait` does not reach into other processes.
struct alignas(64) Team::Counter {
  std::atomic<std::uint32_t> round;
  std::atomic<std::uint32_t> sleepers;
};

Team::Team(std::span<std::byte> table, std::size_t size, std::size_t me,
           const std::atomic<bool>& dropped)
    : table_(table), size_(size), me_(me), dropped_(dropped), members_(size) {
  std::iota(members_.begin(), members_.end(), 0);
}

Team::Counter& Team::counter(std::size_t member, Stage stage) const {
  const std::size_t place =
      (member * kTeamSeatBytes) + (static_cast<std::size_t>(stage) * sizeof(Counter));
  return *reinterpret_cast<Counter*>(&table_[place]);
}

std::span<std::byte> Team::slot_of(std::size_t member) const {
  return table_.subspan((member * kTeamSeatBytes) + kCounterBytes + slot_offset(), kSlotBytes);
}

void Team::advance(Stage stage) {
  Counter& own = counter(me_, stage);
  own.round = round_;
  if (own.sleepers > 0) syscall(SYS_futex, &own.round, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Team::wait_for(std::size_t member, Stage stage, std::uint32_t round) const {
  Counter& other = counter(member, stage);
  const auto sleep_at = std::chrono::steady_clock::now() + kSpin;
  // As a difference, since the rounds of a long job wrap around.
  for (std::uint32_t seen = other.round; static_cast<std::int32_t>(seen - round) < 0;
       seen = other.round) {
    if (std::chrono::steady_clock::now() < sleep_at) continue;
    throw_if_dropped();
    ++other.sleepers;
    syscall(SYS_futex, &other.round, FUTEX_WAIT, seen, &kTimeBetweenLooks, nullptr, 0);
    --other.sleepers;
  }
}

void Team::begin_round() {
  ++round_;
  for (const std::size_t member : members_) wait_for(member, Stage::ended, round_ - 2);
}

void Team::post() {
  advance(Stage::posted);
}

void Team::await(std::size_t member) const {
  wait_for(member, Stage::posted, round_);
}

void Team::end_round() {
  advance(Stage::ended);
}

std::vector<std::string> Team::gather(const std::string& own) {
  std::vector<std::string> all(members_.size(), own);
  for (std::size_t done = 0; !is_alone() && done < own.size(); done += kSlotBytes) {
    const std::size_t bytes = std::min(kSlotBytes, own.size() - done);
    begin_round();
    copy_bytes(bytes_of(own).subspan(done, bytes), slot_of(me_));
    post();
    for (std::size_t i = 0; i < members_.size(); ++i) {
      await(members_[i]);
      copy_bytes(slot_of(members_[i]).first(bytes), writable_bytes_of(all[i]).subspan(done));
    }
    end_round();
  }
  return all;
}

}  // namespace gpuherd
