#pragma once

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/common/io/event_loop.hpp"

namespace gpuherd {

// Asks again and again for the devices of a GPU driver that failed when the dispatcher started.
class SecondLook {
 public:
  using OnFound = std::function<void(DeviceChoice)>;

  SecondLook(const Setup& setup, EventLoop& loop, OnFound on_found);

  // Where there is no device yet, it looks once more before it calls back.
  void before_refusing(Callback callback);

 private:
  void look();

  const Setup& setup_;
  EventLoop& loop_;
  OnFound on_found_;
  Timer timer_;
  std::chrono::seconds pause_{2};
  bool is_looking_ = false;
  std::vector<Callback> waiting_;
};

}  // namespace gpuherd
