#pragma once

#include <map>

#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

// Plays the queue forward, to tell when its jobs will start. Times count from now.
class Forecast {
 public:
  // Stands for a duration that is not known. Jobs behind one still get an order.
  static constexpr Seconds kUnknown{1e10};

  // A sweep's `max_running`, or 0.
  struct Limit {
    JobId sweep;
    std::uint32_t max_running = 0;
  };

  explicit Forecast(const Scheduler& scheduler) : scheduler_(scheduler) {}

  void add_running(AllocationId id, Limit limit, Seconds left);
  // In order of rank. Returns its start, or nothing if its devices are out of reach.
  std::optional<Seconds> add_waiting(const ResourceRequest& request, Limit limit, Seconds duration);

 private:
  // Something that jobs take parts of, in their order.
  class Timeline {
   public:
    [[nodiscard]] Seconds free_at(double part) const;
    void take(double part, Seconds from, Seconds duration);

   private:
    double taken_ = 0;
    Seconds last_start_{};
    std::multimap<Seconds, double> ends_;
  };
  struct NodeTimelines {
    std::map<DeviceIndex, Timeline> devices;
    std::map<Resource, Timeline> host;
    Timeline without_device;
  };
  using Parts = std::vector<std::pair<Timeline*, double>>;

  Parts parts_of(const Slot& slot, Limit limit, std::uint64_t packed_family, bool uses_mps);
  std::optional<Slot> soonest_slot(const Node& node, const ResourceRequest& request,
                                   const Match& match, Seconds earliest);

  const Scheduler& scheduler_;
  std::map<NodeId, NodeTimelines> nodes_;
  std::map<JobId, Timeline> sweeps_;
  Seconds last_start_{};
};

}  // namespace gpuherd
