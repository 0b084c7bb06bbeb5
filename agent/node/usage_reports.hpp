#pragma once

#include <map>

#include "gpuherd/agent/devices/footprint_meter.hpp"
#include "gpuherd/agent/devices/usage.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"
#include "gpuherd/scheduler/node.hpp"

namespace gpuherd {

// Tells the queue what each sample shows of its jobs.
class UsageReports {
 public:
  UsageReports(EventSink& events, const Node& node) : events_(events), node_(node) {}

  // Before each sample. Returns the keepers whose processor time is wanted with it.
  std::vector<std::int32_t> begin_sample(std::span<const RunningCommand> commands);
  void report(DeviceIndex device, const Sample& sample, const Account& account,
              std::span<const RunningCommand> commands, Time now);

 private:
  struct Watched {
    std::uint32_t attempt = 0;
    FootprintMeter meter;
    std::optional<std::size_t> timed_as;  // its place among the sample's processor times
    std::uint32_t samples_outside_mps = 0;
  };

  [[nodiscard]] bool needs_footprint(const RunningCommand& command) const;
  void check_mps(const RunningCommand& command, Watched& watched, const Account& account);

  EventSink& events_;
  const Node& node_;
  std::map<WorkId, Watched> watched_;
};

}  // namespace gpuherd
