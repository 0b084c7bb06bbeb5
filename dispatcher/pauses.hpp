#pragma once

#include <set>
#include <string>

#include "gpuherd/common/wire/client_protocol.hpp"
#include "gpuherd/dispatcher/core.hpp"

namespace gpuherd {

// What `gpuherd pause` has paused. It is stored, so that a restart does not start work unasked.
class Pauses {
 public:
  explicit Pauses(const Core& core);

  void change(const SetPaused& request);
  // Pauses everything for the rest of this dispatcher's life.
  void drain();

  [[nodiscard]] bool is_queue_paused() const { return draining_ || awaits_resume(); }
  [[nodiscard]] bool awaits_resume() const { return paused_.contains("all"); }
  [[nodiscard]] bool is_paused(DeviceIndex device) const;

 private:
  void tell_scheduler() const;

  Core core_;
  std::set<std::string> paused_;  // identities, and "all" for the whole queue
  bool draining_ = false;
};

}  // namespace gpuherd
