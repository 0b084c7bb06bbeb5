#include "gpuherd/cli/doctor/drivers.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/common/devices/device_nodes.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"

namespace gpuherd {
namespace {

class NvidiaChecks {
 public:
  explicit NvidiaChecks(Findings& findings)
      : findings_(findings),
        facts_(facts_in(run_tool({.words = {helper_program("gpuherd-worker"), "facts"},
                                  .environment = Environment::current(),
                                  .limit = std::chrono::minutes(1)}))) {}

  void check_driver(const DeviceView& view) {
    const auto cuda = std::ranges::find(view.properties, "driver_version", &Property::key);
    if (!has_nvml())
      return findings_.note(
          "driver",
          "NVML does not answer, so memory and other programs cannot be seen; try nvidia-smi");
    findings_.ok("driver", "NVIDIA " + fact("driver") +
                               (view.api == Api::cuda && cuda != view.properties.end()
                                    ? ", for CUDA up to " + std::get<std::string>(cuda->value)
                                    : ""));
  }

  void check_compiler() {
    if (fact("nvrtc").empty())
      return findings_.note("compiler",
                            "your own CUDA kernels cannot run: " + fact("nvrtc_problem"));
    findings_.ok("compiler", fact("nvrtc"));
  }

  [[nodiscard]] bool has_nvml() const { return !fact("driver").empty(); }

  void check_persistence() {
    const std::uint64_t cards = number("not_persistent");
    if (cards == 0) return findings_.ok("persistence mode", "no card has it off");
    findings_.note("persistence mode",
                   fmt::format("it is off on {}, which makes each start seconds slower; an "
                               "administrator can enable nvidia-persistenced",
                               counted(cards, "card")));
  }

  void check_mps() {
    // A job shows whether it works.
    if (find_program(kMpsControl, Environment::current(), "/")) return;
    findings_.note("MPS", fmt::format("{} is not in your PATH, so jobs with --mps take turns; it "
                                      "comes with the driver's tools",
                                      kMpsControl));
  }

  void check_suspension() {
    const std::uint64_t needed = number("cards") < count_nvidia_cards() ? 580 : 570;
    if (number("driver") >= needed) return findings_.ok("suspension", "the driver has it");
    findings_.note(
        "suspension",
        fmt::format("it needs driver {} here, so a job that gives way starts over", needed));
  }

 private:
  [[nodiscard]] std::string fact(const std::string& name) const {
    const auto found = facts_.find(name);
    return found != facts_.end() ? found->second : "";
  }
  // Its part before any point.
  [[nodiscard]] std::uint64_t number(const std::string& name) const {
    return parse_digits(split(fact(name), '.').front()).value_or(0);
  }

  Findings& findings_;
  std::multimap<std::string, std::string> facts_;
};

}  // namespace

void check_drivers(const Inventory& inventory, Findings& findings) try {
  for (const std::string& problem : inventory.problems)
    findings.add({inventory.gpu_driver_broken ? Finding::Level::fault : Finding::Level::note,
                  "driver", problem});
  for (const Device& device : inventory.devices) {
    if (!device.is_usable()) findings.note(device.id, "it is not used: " + device.view().unusable);
  }
  const auto card = std::ranges::find(inventory.devices, Vendor::nvidia,
                                      [](const Device& device) { return device.view().vendor; });
  if (card == inventory.devices.end()) return;
  NvidiaChecks checks(findings);
  checks.check_driver(card->view());
  checks.check_compiler();
  checks.check_mps();
  if (!checks.has_nvml()) return;
  checks.check_persistence();
  checks.check_suspension();
} catch (const Error& error) {
  findings.fault("driver", fmt::format("it does not answer: {}", error.what()));
}

}  // namespace gpuherd
