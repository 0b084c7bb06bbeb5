// What a kernel needs of a device.
#pragma once

#include <optional>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/model/jobs/launch.hpp"

namespace gpuherd {

struct KernelNeeds {
  bool cuda = true;
  bool opencl = true;
  std::optional<Dtype> computes_in;  // known of a built-in kernel only

  // `sources` are the job's own. The first is for a job whose arrays are not known yet.
  static KernelNeeds of(const KernelSources& sources, std::optional<Api> api);
  static KernelNeeds of(const Launch& launch, const KernelSources& sources, std::optional<Api> api);

  // Null if the kernel cannot run there.
  [[nodiscard]] const DeviceView* view_on(const Device& device) const;
  [[nodiscard]] bool is_exact_on(const Device& device) const;
  auto operator<=>(const KernelNeeds&) const = default;
};

}  // namespace gpuherd
