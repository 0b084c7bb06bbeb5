#include "gpuherd/dispatcher/server/second_look.hpp"

#include <memory>
#include <utility>

namespace gpuherd {

SecondLook::SecondLook(const Setup& setup, EventLoop& loop)
    : setup_(setup), loop_(loop), timer_(loop) {
  if (setup.has_broken_driver) timer_.set(pause_, [this] { look(); });
}

void SecondLook::before_refusing(Callback callback) {
  if (!setup_.has_broken_driver || !setup_.devices.empty()) return callback();
  waiting_.push_back(std::move(callback));
  look();
}

void SecondLook::look() {
  static constexpr std::chrono::seconds kLongestPause = std::chrono::minutes(2);
  if (is_looking_ || has_found_devices_) return;
  is_looking_ = true;
  timer_.cancel();
  const auto found = std::make_shared<std::size_t>(0);
  loop_.in_background([&setup = setup_, found] { *found = count_devices_now(setup); },
                      [this, found](const std::exception_ptr& /*error*/) {
                        is_looking_ = false;
                        has_found_devices_ = *found > setup_.devices.size();
                        if (has_found_devices_) return;
                        pause_ = std::min(2 * pause_, kLongestPause);
                        timer_.set(pause_, [this] { look(); });
                        stop_waiting();
                      });
}

void SecondLook::stop_waiting() {
  for (const Callback& callback : std::exchange(waiting_, {})) callback();
}

}  // namespace gpuherd
