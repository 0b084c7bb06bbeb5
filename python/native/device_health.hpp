// Tells a broken card from bad calls, without running any call an extra time.
//
// A device is a suspect while all calls of its new processes fail. It then gets one call now and
// then, as a probe. It is unhealthy once three probes have failed although the calls around them
// succeeded elsewhere. A process that has returned from a call is trusted, since a card that breaks
// takes its process with it. `devices` are all those of one process, as in GPUHERD_DEVICES.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "gpuherd/python/native/calls.hpp"

namespace gpuherd::python {

class DeviceHealth {
 public:
  void note_success(const std::string& devices, CallId call);
  // For the first attempt of a call, in a process that has never returned from one. Returns whether
  // the devices have just proved unhealthy.
  bool note_suspicious_failure(const std::string& devices, CallId call, Clock::time_point now);
  // For any other failed attempt, which shows that calls may fail by themselves.
  void note_ordinary_failure();
  void set_aside(const std::string& devices);

  [[nodiscard]] bool is_suspect(const std::string& devices) const;
  [[nodiscard]] bool is_only_suspect(const std::string& devices) const;
  // When a suspect gets its next call, unless others succeed first. Nothing if it may have one now.
  [[nodiscard]] std::optional<Clock::time_point> next_probe(const std::string& devices) const;
  [[nodiscard]] bool is_set_aside(const std::string& devices) const;
  [[nodiscard]] const std::set<std::string>& all_set_aside() const { return set_aside_; }

 private:
  struct Suspect {
    std::uint32_t failures = 0;
    std::uint32_t failed_probes = 0;
    CallId last_failed_call = 0;
    Clock::time_point failed_at;
    // These three count calls on other devices.
    std::size_t successes = 0;
    std::size_t successes_since_probe = 0;
    std::size_t ordinary_failures = 0;

    [[nodiscard]] bool is_due_for_probe() const;
  };

  std::map<std::string, Suspect> suspects_;
  std::set<std::string> set_aside_;
};

}  // namespace gpuherd::python
