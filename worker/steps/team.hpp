#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "gpuherd/common/limits.hpp"

namespace gpuherd {

// The dispatcher has dropped the job.
class StepsDropped : public std::exception {};

// One worker's view of those that run a job with it. They talk in rounds, through shared memory: in
// each, every member fills its slot, posts it, reads those of others, and ends the round. Members
// have two slots in turn, so that none waits for the slowest reader at once.
class Team {
 public:
  static constexpr std::size_t kSlotBytes = 4 * kMiB;

  // `table` is zeroed, and empty for a team of one.
  Team(std::span<std::byte> table, std::size_t size, std::size_t me,
       const std::atomic<bool>& dropped);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t me() const { return me_; }
  // Those that have not left.
  [[nodiscard]] const std::vector<std::size_t>& members() const { return members_; }
  [[nodiscard]] bool is_alone() const { return members_.size() == 1; }
  [[nodiscard]] bool leads() const { return members_.front() == me_; }
  void remove(std::size_t member) { std::erase(members_, member); }

  void begin_round();
  // Where this round's slot starts among a member's two.
  [[nodiscard]] std::size_t slot_offset() const { return round_ % 2 * kSlotBytes; }
  [[nodiscard]] std::span<std::byte> slot_of(std::size_t member) const;
  void post();
  void await(std::size_t member) const;
  void end_round();

  // What each of `members` gives, which must all be of one size.
  std::vector<std::string> gather(const std::string& own);
  void meet() { gather(" "); }

  void throw_if_dropped() const {
    if (dropped_) throw StepsDropped();
  }

 private:
  struct Counter;
  enum class Stage : std::uint8_t { posted, ended };

  [[nodiscard]] Counter& counter(std::size_t member, Stage stage) const;
  void advance(Stage stage);
  void wait_for(std::size_t member, Stage stage, std::uint32_t round) const;

  std::span<std::byte> table_;
  std::size_t size_;
  std::size_t me_;
  const std::atomic<bool>& dropped_;
  std::vector<std::size_t> members_;
  std::uint32_t round_ = 0;
};

}  // namespace gpuherd
