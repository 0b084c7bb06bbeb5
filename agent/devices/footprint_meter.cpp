#include "gpuherd/agent/devices/footprint_meter.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace gpuherd {

void FootprintMeter::Span::add(const Reading& reading) {
  if (readings++ == 0) first = last = reading;
  // A process that ends takes its time with it, unless its parent waits for it.
  const Seconds cpu_time = std::max(last.cpu_time, reading.cpu_time);
  last = reading;
  last.cpu_time = cpu_time;
  busy_readings += reading.load_percent != 0U ? 1 : 0;
  load += reading.load_percent.value_or(0);
}

Footprint FootprintMeter::Span::footprint() const {
  if (readings == 0) return {};
  const Seconds time = std::max(last.at - first.at, Seconds(0.25));
  return {static_cast<std::uint32_t>((load + (readings / 2)) / readings),
          static_cast<std::uint32_t>(100 * (last.cpu_time - first.cpu_time) / time)};
}

std::optional<Footprint> FootprintMeter::add(const Reading& reading) {
  whole_.add(reading);
  if (reading.bytes > level_ + (level_ / 20)) {
    level_ = reading.bytes;
    has_grown_ = true;
    for (Window& window : windows_) window.span = {};
  }
  if (!has_grown_) return std::nullopt;
  for (Window& window : std::span(windows_).subspan(reading.load_percent ? 0 : 1)) {
    if (window.span.readings == 0 && reading.load_percent == 0U) continue;
    window.span.add(reading);
    if (reading.at - window.span.first.at < window.length) continue;
    const Span span = std::exchange(window.span, {});
    if (static_cast<double>(span.busy_readings) <
        window.least_busy * static_cast<double>(span.readings))
      continue;
    has_grown_ = false;
    if (!settled_) settled_ = span.footprint();
    return settled_;
  }
  return std::nullopt;
}

}  // namespace gpuherd
