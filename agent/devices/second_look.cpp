#include "gpuherd/agent/devices/second_look.hpp"

#include <algorithm>
#include <utility>

#include "gpuherd/common/devices/identity.hpp"

namespace gpuherd {

SecondLook::SecondLook(const Setup& setup, EventLoop& loop, OnFound on_found)
    : setup_(setup), loop_(loop), on_found_(std::move(on_found)), timer_(loop) {
  if (setup.has_broken_driver) timer_.set(pause_, [this] { look(); });
}

void SecondLook::before_refusing(Callback callback) {
  if (!setup_.has_broken_driver || !setup_.devices.empty()) return callback();
  waiting_.push_back(std::move(callback));
  look();
}

void SecondLook::look() {
  static constexpr std::chrono::seconds kLongestPause = std::chrono::minutes(2);
  if (is_looking_) return;
  is_looking_ = true;
  timer_.cancel();
  const auto found = std::make_shared<DeviceChoice>();
  loop_.in_background([setup = setup_, found] { *found = choose_devices_now(setup); },
                      [this, found](const std::exception_ptr& /*error*/) {
                        is_looking_ = false;
                        const auto is_new = [&](const Device& device) {
                          return find_same_card(setup_.devices, device) == nullptr;
                        };
                        const bool has_new = std::ranges::any_of(found->devices, is_new);
                        if (!has_new || found->may_lack_some) {
                          pause_ = std::min(2 * pause_, kLongestPause);
                          timer_.set(pause_, [this] { look(); });
                        }
                        if (has_new) on_found_(std::move(*found));
                        for (const Callback& callback : std::exchange(waiting_, {})) callback();
                      });
}

}  // namespace gpuherd
