#include "gpuherd/agent/devices/footprint_meter.hpp"

#include <algorithm>
#include <utility>

namespace gpuherd {
namespace {

constexpr Seconds kTimeToSettle{3};
// A MIG instance tells no load, so work cannot be told from waiting.
constexpr Seconds kTimeToSettleBlindly{30};

}  // namespace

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
    steady_ = {};
  }
  if (!has_grown_ || (steady_.readings == 0 && reading.load_percent == 0U)) return std::nullopt;
  steady_.add(reading);
  if (reading.at - steady_.first.at < (reading.load_percent ? kTimeToSettle : kTimeToSettleBlindly))
    return std::nullopt;
  const Span steady = std::exchange(steady_, {});
  if (2 * steady.busy_readings < steady.readings) return std::nullopt;
  has_grown_ = false;
  if (!settled_) settled_ = steady.footprint();
  return settled_;
}

}  // namespace gpuherd
