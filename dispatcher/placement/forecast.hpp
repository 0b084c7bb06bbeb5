#pragma once

#include <map>

#include "gpuherd/dispatcher/placement/placement.hpp"

namespace gpuherd {

// Plays the queue forward, to tell when its jobs will start. Times count from now.
class Forecast {
 public:
  // Stands for a duration that is not known. Jobs behind one still get an order.
  static constexpr Seconds kUnknown{1e10};

  explicit Forecast(const Placement& placement);

  // A sweep's `max_running`, or 0.
  struct Limit {
    JobId sweep;
    std::uint32_t max_running;
  };

  void add_running(const Needs& needs, Limit limit, const std::vector<DeviceIndex>& devices,
                   Seconds left);
  // In order of rank. Returns its start, or nothing if its devices are out of reach.
  std::optional<Seconds> add_waiting(const Needs& needs, Limit limit, Seconds duration);

 private:
  // Something that jobs take parts of, in their order.
  class Resource {
   public:
    [[nodiscard]] Seconds free_at(double part) const;
    void take(double part, Seconds from, Seconds duration);

   private:
    double taken_ = 0;
    Seconds last_start_{};
    std::multimap<Seconds, double> ends_;
  };
  using Parts = std::vector<std::pair<Resource*, double>>;

  Parts parts_of(const Needs& needs, const std::vector<DeviceIndex>& devices);
  [[nodiscard]] double part_of(DeviceIndex device, const CommandRequest& request) const;

  const Placement& placement_;
  std::vector<Resource> devices_;
  Resource without_device_;
  Resource cpus_;
  Resource ram_;
  Resource nodes_;
  std::map<JobId, Resource> sweeps_;
  Seconds last_start_{};
};

}  // namespace gpuherd
