#include <functional>

#include <gtest/gtest.h>

#include "gpuherd/agent/devices/footprint_meter.hpp"

namespace gpuherd {
namespace {

struct Settling {
  double seconds = -1;
  Footprint footprint;
};

// Four readings a second for two minutes, of a job that keeps one core busy.
Settling settling_of(const std::function<std::uint64_t(double)>& gib,
                     const std::function<std::optional<std::uint32_t>(double)>& load) {
  FootprintMeter meter;
  for (int reading = 0; reading < 480; ++reading) {
    const double at = reading / 4.0;
    if (const auto found = meter.add({Time(at), gib(at) * kGiB, load(at), Seconds(at)}))
      return {at, *found};
  }
  return {};
}

TEST(FootprintMeter, AJobThatHoldsAContextWhileItLoadsItsDataSettlesOnlyOnceItWorks) {
  const Settling settling = settling_of([](double at) { return at < 90 ? 1 : 20; },
                                        [](double at) { return at < 0.5 || at >= 90 ? 70U : 0U; });
  EXPECT_EQ(settling.seconds, 93);
  EXPECT_EQ(settling.footprint, (Footprint{70, 100}));
}

TEST(FootprintMeter, OneThatKeepsGrowingDoesNotSettle) {
  EXPECT_EQ(settling_of([](double at) { return static_cast<std::uint64_t>(std::min(at, 20.0)); },
                        [](double /*at*/) { return 50U; })
                .seconds,
            23);
}

TEST(FootprintMeter, OneThatWorksInBurstsOrShowsNoLoadTakesLonger) {
  const auto steady = [](double /*at*/) { return 2; };
  const Settling bursts =
      settling_of(steady, [](double at) { return static_cast<int>(2 * at) % 4 == 0 ? 80U : 0U; });
  EXPECT_EQ(bursts.seconds, 30);
  EXPECT_NEAR(bursts.footprint.load_percent, 20, 1);
  EXPECT_EQ(settling_of(steady, [](double /*at*/) { return std::nullopt; }).seconds, 30);
}

}  // namespace
}  // namespace gpuherd
