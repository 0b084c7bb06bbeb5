#pragma once

#include <chrono>
#include <mutex>
#include <set>

namespace gpuherd {

// Tells the dispatcher that this worker is not stuck. A user's kernel may take any time, so only
// the driver calls that have a Deadline around them can make it fall silent.
class Pulse {
 public:
  using Clock = std::chrono::steady_clock;

  class Deadline {
   public:
    Deadline(Pulse& pulse, Clock::time_point when);
    Deadline(const Deadline&) = delete;
    Deadline& operator=(const Deadline&) = delete;
    ~Deadline();

   private:
    Pulse& pulse_;
    std::multiset<Clock::time_point>::iterator entry_;
  };

  explicit Pulse(std::chrono::milliseconds hang_timeout) : hang_timeout_(hang_timeout) {}

  // Both are generous: the device may be shared, and a driver slow to start.
  Deadline expect_start() { return {*this, Clock::now() + (12 * hang_timeout_)}; }
  Deadline expect_result(bool of_built_in_kernel) {
    return {*this,
            of_built_in_kernel ? Clock::now() + (2 * hang_timeout_) : Clock::time_point::max()};
  }

  // Returns when the dispatcher has gone.
  void answer(int socket);

 private:
  std::chrono::milliseconds hang_timeout_;
  std::mutex mutex_;
  std::multiset<Clock::time_point> deadlines_;
};

}  // namespace gpuherd
