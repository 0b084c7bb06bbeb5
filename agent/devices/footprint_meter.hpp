#pragma once

#include <array>
#include <optional>

#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

// Measures one attempt. It has settled once it has worked on its card for some seconds without
// taking more memory. A job that only holds a context may still be loading its data.
class FootprintMeter {
 public:
  struct Reading {
    Time at{};
    std::uint64_t bytes = 0;
    std::optional<std::uint32_t> load_percent;
    Seconds cpu_time{};  // of all its processes; it counts only before the attempt has settled
  };

  // Gives the footprint when the attempt settles, and again each time that it has grown since.
  std::optional<Footprint> add(const Reading& reading);
  [[nodiscard]] bool has_settled() const { return settled_.has_value(); }
  // Over all readings, for an attempt that ends before it settles.
  [[nodiscard]] Footprint so_far() const { return whole_.footprint(); }

 private:
  struct Span {
    Reading first;
    Reading last;
    std::uint64_t readings = 0;
    std::uint64_t busy_readings = 0;
    std::uint64_t load = 0;

    void add(const Reading& reading);
    [[nodiscard]] Footprint footprint() const;
  };

  // It has lasted that long, and was busy in at least that part of its readings.
  struct Window {
    Seconds length;
    double least_busy;
    Span span;
  };

  Span whole_;
  // The second is for jobs that work in bursts. A MIG instance tells no load, and has only that.
  std::array<Window, 2> windows_{{{Seconds(3), 0.5}, {Seconds(30), 0.1}}};
  std::uint64_t level_ = 0;  // the memory at which they began
  bool has_grown_ = false;
  std::optional<Footprint> settled_;
};

}  // namespace gpuherd
