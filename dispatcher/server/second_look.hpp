#pragma once

#include <vector>

#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/dispatcher/setup/setup.hpp"

namespace gpuherd {

// Asks again and again for the devices of a GPU driver that failed when the dispatcher started.
class SecondLook {
 public:
  SecondLook(const Setup& setup, EventLoop& loop);

  // Then a new dispatcher would have more devices than this one.
  [[nodiscard]] bool has_found_devices() const { return has_found_devices_; }
  // Where there is no device yet, it looks once more first. If that finds some, the callback
  // waits for a new dispatcher or for `stop_waiting`.
  void before_refusing(Callback callback);
  void stop_waiting();

 private:
  void look();

  const Setup& setup_;
  EventLoop& loop_;
  Timer timer_;
  std::chrono::seconds pause_{2};
  bool is_looking_ = false;
  bool has_found_devices_ = false;
  std::vector<Callback> waiting_;
};

}  // namespace gpuherd
