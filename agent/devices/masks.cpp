#include "gpuherd/agent/devices/masks.hpp"

#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/devices/identity.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kMostMasks = 1024;

std::vector<std::string> visible_under(const Setup& setup, const Environment& mask) {
  const Inventory inventory =
      discover_devices(with_mask(setup.environment, mask), setup.settings.probe_timeout);
  std::vector<std::string> visible;
  for (const Device& device : setup.devices) {
    if (find_same_card(inventory.devices, device) != nullptr) visible.push_back(device.identity());
  }
  if (inventory.gpu_driver_broken && visible.size() < setup.devices.size()) {
    fail("with {}, {}", join(mask.entries, " "), join(inventory.problems, "; "));
  }
  return visible;
}

}  // namespace

void Masks::resolve(const Environment& submitter, Resolved resolved) {
  const Setup& setup = setup_;
  const Environment mask = visibility_mask(submitter);
  if (mask.entries.empty()) return resolved(std::nullopt, "");
  if (mask == setup.first_mask) return resolved(setup.under_first_mask, "");
  if (const auto known = known_.find(mask.entries); known != known_.end())
    return resolved(known->second, "");

  std::vector<Resolved>& waiting = waiting_[mask.entries];
  waiting.push_back(std::move(resolved));
  if (waiting.size() > 1) return;
  const auto visible = std::make_shared<std::vector<std::string>>();
  loop_.in_background(
      [setup, mask, visible] { *visible = visible_under(setup, mask); },
      [this, mask, visible, devices = setup.devices.size()](const std::exception_ptr& error) {
        if (known_.size() == kMostMasks) known_.clear();
        const bool is_stale = devices != setup_.devices.size();
        if (!error && !is_stale) known_[mask.entries] = *visible;
        const auto callbacks = waiting_.extract(mask.entries);
        for (const Resolved& callback : callbacks.mapped()) {
          if (is_stale) {
            resolve(mask, callback);
          } else {
            callback(*visible, what_of(error));
          }
        }
      });
}

}  // namespace gpuherd
