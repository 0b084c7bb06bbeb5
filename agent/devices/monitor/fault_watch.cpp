#include "gpuherd/agent/devices/monitor/fault_watch.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace gpuherd {
namespace {

// nvmlEventData_t, as nvmlEventSetWait_v2 fills it.
struct EventData {
  NvmlLibrary::Handle device;
  unsigned long long type;
  unsigned long long xid;
  unsigned gpu_instance;
  unsigned compute_instance;
};

constexpr unsigned long long kXidEvent = 0x8;
constexpr unsigned kWholeCard = 0xFFFFFFFF;
constexpr int kUncorrectedErrors = 1;
constexpr int kSinceDriverLoaded = 0;

struct FatalXid {
  unsigned long long code;
  std::string_view meaning;
};

// Those for which NVIDIA's catalogue asks for a reset or a reboot, and the hardware errors 48 and
// 74. A program can cause most others by itself.
constexpr std::array<FatalXid, 17> kFatalXids{{{46, "the GPU has stopped processing"},
                                               {48, "a double-bit ECC error"},
                                               {62, "a micro-controller has halted"},
                                               {64, "memory could not be remapped"},
                                               {74, "an NVLink error"},
                                               {79, "the GPU has fallen off the bus"},
                                               {95, "an uncontained memory error"},
                                               {109, "a context switch has timed out"},
                                               {110, "a security fault"},
                                               {119, "the GSP does not answer"},
                                               {120, "a GSP error"},
                                               {136, "link training has failed"},
                                               {140, "an unrecovered ECC error"},
                                               {143, "the GPU could not be initialized"},
                                               {155, "an NVLink error"},
                                               {156, "a part of the GPU has been retired"},
                                               {158, "a fatal timeout"}}};

}  // namespace

std::string FaultWatch::take_fault(NvmlLibrary::Handle device) {
  // Events that have come so far are for the devices that were watched so far.
  read_events();
  if (!watched_.contains(device)) watched_[device] = begin_watch(device);
  Watched& watched = watched_[device];

  std::string fault = std::exchange(watched.xid, {});
  unsigned long long errors = 0;
  if (nvml_.call("nvmlDeviceGetTotalEccErrors", device, kUncorrectedErrors, kSinceDriverLoaded,
                 &errors)) {
    if (fault.empty() && errors > watched.ecc_errors.value_or(errors))
      fault = "an uncorrectable ECC error";
    watched.ecc_errors = errors;
  }
  return fault;
}

FaultWatch::Watched FaultWatch::begin_watch(NvmlLibrary::Handle device) {
  Watched watched{.card = device};
  NvmlLibrary::Handle card = nullptr;
  unsigned instance = 0;
  // Only whole cards have events, which name the MIG instance that they concern.
  if (nvml_.call("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", device, &card)) {
    watched.card = card;
    if (nvml_.call("nvmlDeviceGetGpuInstanceId", device, &instance)) watched.instance = instance;
  }
  const bool is_registered = std::ranges::any_of(
      watched_, [&](const auto& other) { return other.second.card == watched.card; });
  if (!is_registered && (events_ != nullptr || nvml_.call("nvmlEventSetCreate", &events_)))
    nvml_.call("nvmlDeviceRegisterEvents", watched.card, kXidEvent, events_);
  return watched;
}

void FaultWatch::read_events() {
  // A program that keeps faulting must not keep the monitor here.
  constexpr int kMostEvents = 256;
  constexpr unsigned kNoWait = 0;
  EventData event{};
  for (int count = 0; count < kMostEvents && events_ != nullptr &&
                      nvml_.call("nvmlEventSetWait_v2", events_, &event, kNoWait);
       ++count) {
    const auto* const fatal = std::ranges::find(kFatalXids, event.xid, &FatalXid::code);
    if (event.type != kXidEvent || fatal == kFatalXids.end()) continue;
    for (auto& [device, watched] : watched_) {
      const bool is_of_other_instance = watched.instance && event.gpu_instance != kWholeCard &&
                                        event.gpu_instance != watched.instance;
      if (watched.card == event.device && !is_of_other_instance && watched.xid.empty())
        watched.xid = fmt::format("Xid {} ({})", fatal->code, fatal->meaning);
    }
  }
}

}  // namespace gpuherd
