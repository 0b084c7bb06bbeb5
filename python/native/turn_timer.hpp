#pragma once

#include <algorithm>

#include "gpuherd/python/native/calls.hpp"

namespace gpuherd::python {

// The time of a pool's current turn, and when it needs the next. Each turn asks again about all of
// its deadlines, so none has to be cancelled.
class TurnTimer {
 public:
  void begin_turn() {
    now_ = Clock::now();
    next_turn_ = Clock::time_point::max();
  }
  [[nodiscard]] Clock::time_point now() const { return now_; }
  [[nodiscard]] Clock::time_point next_turn() const { return next_turn_; }

  // Whether that time has come. If not, there will be a turn when it has.
  bool is_due(Clock::time_point time) {
    if (time > now_) turn_at(time);
    return time <= now_;
  }
  void turn_at(Clock::time_point time) { next_turn_ = std::min(next_turn_, time); }
  void turn_again() { next_turn_ = now_; }

 private:
  Clock::time_point now_;
  Clock::time_point next_turn_;
};

}  // namespace gpuherd::python
