#include "gpuherd/python/native/device_health.hpp"

#include <algorithm>

namespace gpuherd::python {
namespace {

constexpr std::uint32_t kProbesToFail = 3;
// Where more calls than this fail by themselves, a few failures in a row prove nothing.
constexpr std::size_t kSuccessesPerOrdinaryFailure = 10;
// The other devices may be busy with long calls, so a suspect also gets a call after a pause.
constexpr std::chrono::milliseconds kFirstPause{100};
constexpr std::uint32_t kMostDoublings = 16;

}  // namespace

// The gaps grow, so that no regular pattern of bad arguments keeps meeting the probes.
bool DeviceHealth::Suspect::is_due_for_probe() const {
  return successes_since_probe >= std::size_t{2} << std::min(failed_probes, kMostDoublings);
}

void DeviceHealth::note_success(const std::string& devices, CallId call) {
  suspects_.erase(devices);
  for (auto& [others, suspect] : suspects_) {
    // An earlier call says nothing, since all calls from some point on may be bad.
    if (call < suspect.last_failed_call) continue;
    ++suspect.successes;
    ++suspect.successes_since_probe;
  }
}

bool DeviceHealth::note_suspicious_failure(const std::string& devices, CallId call,
                                           Clock::time_point now) {
  if (devices.empty() || is_set_aside(devices)) return false;
  Suspect& suspect = suspects_[devices];
  ++suspect.failures;
  suspect.last_failed_call = call;
  suspect.failed_at = now;
  if (!suspect.is_due_for_probe()) return false;
  ++suspect.failed_probes;
  suspect.successes_since_probe = 0;
  return suspect.failed_probes >= kProbesToFail &&
         suspect.successes >= kSuccessesPerOrdinaryFailure * suspect.ordinary_failures;
}

void DeviceHealth::note_ordinary_failure() {
  for (auto& [devices, suspect] : suspects_) ++suspect.ordinary_failures;
}

void DeviceHealth::set_aside(const std::string& devices) {
  suspects_.erase(devices);
  set_aside_.insert(devices);
}

bool DeviceHealth::is_suspect(const std::string& devices) const {
  return suspects_.contains(devices);
}

bool DeviceHealth::is_only_suspect(const std::string& devices) const {
  return suspects_.size() == 1 && is_suspect(devices);
}

std::optional<Clock::time_point> DeviceHealth::next_probe(const std::string& devices) const {
  const auto found = suspects_.find(devices);
  if (found == suspects_.end()) return std::nullopt;
  const Suspect& suspect = found->second;
  if (suspect.failures < 2 || suspect.is_due_for_probe()) return std::nullopt;
  // Each pause is four times the last.
  const std::uint32_t doublings = std::min(2 * (suspect.failures - 2), kMostDoublings);
  return suspect.failed_at + (kFirstPause * (1U << doublings));
}

bool DeviceHealth::is_set_aside(const std::string& devices) const {
  return set_aside_.contains(devices);
}

}  // namespace gpuherd::python
