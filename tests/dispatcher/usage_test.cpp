#include "gpuherd/agent/devices/usage.hpp"

#include "support/testing.hpp"

namespace gpuherd {
namespace {

DeviceUsage usage_of(const DeviceSample& sample, const std::vector<RunningCommand>& commands = {},
                     const Settings& settings = {}, std::optional<std::int32_t> worker = {}) {
  return account_for(0, 96 * kGiB, sample, commands, worker, settings).usage;
}

RunningCommand job_7_on(DeviceIndex device) {
  return {{{7}, 1}, 100, {device}, 10 * kGiB};
}

DeviceSample only(const char* program, std::uint64_t bytes, bool draws) {
  return {(96 * kGiB) - bytes, {{50, {50, 1}, bytes, true, draws, program, "lab"}}};
}

TEST(Usage, TellsOursFromOthersAndADisplayFromAProgram) {
  DeviceSample sample{
      83 * kGiB,
      {{102, {102, 101, 100}, 12 * kGiB, true}, {50, {50, 1}, kGiB, false, false, "x", "lab"}}};
  EXPECT_EQ(usage_of(sample, {job_7_on(0)}),
            (DeviceUsage{kGiB, false, 2 * kGiB, 0, "lab's x, pid 50"}));
  sample.processes[1].computes = true;
  EXPECT_TRUE(usage_of(sample, {job_7_on(0)}).in_use);
}

TEST(Usage, InAContainerOnlyWhatExceedsOurClaimsIsForeign) {
  EXPECT_EQ(usage_of({88 * kGiB, {{9999, {}, 8 * kGiB, true}}}, {job_7_on(0)}), DeviceUsage{});
  EXPECT_EQ(usage_of({66 * kGiB, {{9999, {}, 30 * kGiB, true}}}, {job_7_on(0)}),
            (DeviceUsage{20 * kGiB, true}));
  EXPECT_EQ(usage_of({95 * kGiB, {{9999, {}, kGiB, true}}}, {}, {}, 5), DeviceUsage{});
  EXPECT_FALSE(usage_of({96 * kGiB, {{9999, {}, 27 * kMiB, true}}, {}, {}, true, true}).in_use);
}

TEST(Usage, MemoryWithoutAProcessTakesRoomButIsUseOnlyUnderLoad) {
  EXPECT_EQ(usage_of({66 * kGiB, {}, 3}), (DeviceUsage{30 * kGiB, false}));
  EXPECT_EQ(usage_of({66 * kGiB, {}, 99}), (DeviceUsage{30 * kGiB, true}));
  EXPECT_EQ(usage_of({.knows_free_bytes = false}), DeviceUsage{});
}

TEST(Usage, AServiceIsUseOnlyWhenItIsLarge) {
  EXPECT_FALSE(usage_of(only("nautilus", 500 * kMiB, true)).in_use);
  EXPECT_TRUE(usage_of(only("blender", 9 * kGiB, true)).in_use);
  EXPECT_TRUE(usage_of(only("python", 500 * kMiB, false)).in_use);
  EXPECT_TRUE(usage_of(only("nvidia-cuda-mps-server", 9 * kGiB, false)).in_use);
  EXPECT_TRUE(
      usage_of(only("nautilus", 500 * kMiB, true), {}, {.desktop_memory = 100 * kMiB}).in_use);
  EXPECT_FALSE(
      usage_of(only("ollama", 9 * kGiB, false), {}, {.ignored_programs = {"oll*"}}).in_use);
}

TEST(Usage, AJobOfOursOnACardThatItWasNotGivenUsesIt) {
  const DeviceUsage usage = usage_of({95 * kGiB, {{102, {102, 100}, kGiB, true}}}, {job_7_on(1)});
  EXPECT_TRUE(usage.in_use);
  EXPECT_THAT(usage.occupant, HasSubstr("job 7"));
}

}  // namespace
}  // namespace gpuherd
