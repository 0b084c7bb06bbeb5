#pragma once

#include <set>
#include <string>

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/dispatcher/store/store.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"
#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

// What `gpuherd pause` has paused. It is stored, so that a restart does not start work unasked.
class Pauses {
 public:
  Pauses(const Setup& setup, Store& store, Scheduler& scheduler);

  void change(const SetPaused& request);
  // Pauses everything for the rest of this dispatcher's life.
  void drain();

  [[nodiscard]] bool is_queue_paused() const { return draining_ || awaits_resume(); }
  [[nodiscard]] bool awaits_resume() const { return paused_.contains("all"); }
  [[nodiscard]] bool is_paused(DeviceIndex device) const;

  void tell_scheduler() const;

 private:
  const Setup& setup_;
  Store& store_;
  Scheduler& scheduler_;
  std::set<std::string> paused_;  // identities, and "all" for the whole queue
  bool draining_ = false;
};

}  // namespace gpuherd
