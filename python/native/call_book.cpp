#include "gpuherd/python/native/call_book.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/core.h>

#include "gpuherd/model/jobs/command_outcome.hpp"

namespace gpuherd::python {

std::size_t CallBook::remove(CallId first, CallId last) {
  return waiting_.remove(first, last) +
         resting_.remove_if([&](const Call& call) { return first <= call.id && call.id <= last; });
}

void CallBook::accept(const PoolProcess& process, PoolProcess::Returns returns) {
  if (is_terminated_) return;
  for (Call& call : returns.not_begun) waiting_.add(std::move(call));
  for (auto& [call, outcome, value] : returns.finished) {
    if (outcome == Outcome::raised && tells_of_full_gpu(value.pickle) &&
        try_again_for_memory(process, call))
      continue;
    if (outcome == Outcome::broken) {
      spend_attempt(process, std::move(call), Outcome::raised, std::move(value));
      continue;
    }
    if (outcome == Outcome::returned) {
      health_.note_success(process.devices(), call.id);
    } else {
      note_failure(process, call);
    }
    if (outcome == Outcome::raised && health_.is_set_aside(process.devices())) {
      waiting_.add(std::move(call));
    } else {
      ++answers_given_;
      news_.answers.push_back({call.id, outcome, std::move(value)});
    }
  }
}

bool CallBook::try_again_for_memory(const PoolProcess& process, Call& call) {
  if (process.cap() > 0) {
    waiting_.add(std::move(call));
    return true;
  }
  if (!options_.shares_cards || call.lacks_of_memory == kMostLacksOfMemory) return false;
  ++call.lacks_of_memory;
  call.failed_at = timer_.now();
  resting_.push_back(std::move(call));
  return true;
}

void CallBook::note_failure(const PoolProcess& process, const Call& call) {
  if (process.has_returned() || !call.failed_on.empty()) return health_.note_ordinary_failure();
  if (!health_.note_suspicious_failure(process.devices(), call.id, timer_.now())) return;
  health_.set_aside(process.devices());
  blame(process.blame_for("a pool's calls fail there, and succeed on other devices"));
}

void CallBook::spend_attempt(const PoolProcess& process, Call call, Outcome outcome,
                             Payload value) {
  if (is_terminated_) return;
  note_failure(process, call);
  call.failed_on.push_back(process.devices());
  call.failed_at = timer_.now();
  if (has_attempts_left(call)) return waiting_.add(std::move(call));
  const CallId id = call.id;
  withheld_.push_back({std::move(call), {id, outcome, std::move(value)}});
}

bool CallBook::has_attempts_left(const Call& call) const {
  const auto spent = std::ranges::count_if(call.failed_on, [this](const std::string& devices) {
    return !health_.is_set_aside(devices);
  });
  return std::cmp_less_equal(spent, options_.retries);
}

void CallBook::review_withheld() {
  resting_.remove_if([this](Call& call) {
    // To suspend a neighbour that has taken most of a card can take half a minute.
    constexpr std::array<int, kMostLacksOfMemory> kSecondsOfRest{2, 8, 24};
    if (!timer_.is_due(call.failed_at +
                       std::chrono::seconds(kSecondsOfRest.at(call.lacks_of_memory - 1))))
      return false;
    waiting_.add(std::move(call));
    timer_.turn_again();
    return true;
  });
  withheld_.remove_if([this](Withheld& withheld) {
    if (has_attempts_left(withheld.call)) {
      waiting_.add(std::move(withheld.call));
      timer_.turn_again();
      return true;
    }
    // Only more calls, on several devices, can show that the device is at fault.
    const bool may_be_refunded = !waiting_.empty() && options_.most_processes > 1 &&
                                 health_.is_only_suspect(withheld.call.failed_on.front());
    if (may_be_refunded && !timer_.is_due(withheld.call.failed_at + kTimeForAnotherDevice))
      return false;
    news_.answers.push_back(std::move(withheld.answer));
    return true;
  });
}

void CallBook::blame(const Blame& blame) {
  tell_dispatcher(blame);
  tell_of(blame);
}

void CallBook::tell_of(const Blame& blame) {
  news_.notices.push_back(fmt::format("no longer using {}: {}", blame.devices, blame.reason));
  timer_.turn_again();
}

void CallBook::terminate() {
  is_terminated_ = true;
  waiting_ = {};
  withheld_.clear();
  resting_.clear();
  timer_.turn_again();
}

void CallBook::break_down(Outcome outcome, Payload cause) {
  if (is_terminated_) return;
  for (Withheld& withheld : withheld_) news_.answers.push_back(std::move(withheld.answer));
  news_.answers.push_back({kInitializer, outcome, std::move(cause)});
  terminate();
}

}  // namespace gpuherd::python
