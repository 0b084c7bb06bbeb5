#include "gpuherd/model/jobs/kernel_needs.hpp"

namespace gpuherd {

KernelNeeds KernelNeeds::of(const KernelSources& sources, std::optional<Api> api) {
  const auto has = [&](Api language) {
    return api.value_or(language) == language &&
           std::ranges::none_of(sources, [&](const auto& source) {
             return source.second->code(language).text.empty();
           });
  };
  return {has(Api::cuda), has(Api::opencl)};
}

KernelNeeds KernelNeeds::of(const Launch& launch, const KernelSources& sources,
                            std::optional<Api> api) {
  KernelNeeds needs = of(sources, api);
  if (launch.is_built_in()) needs.computes_in = launch.element_type();
  return needs;
}

const DeviceView* KernelNeeds::view_on(const Device& device) const {
  const DeviceView* view = cuda ? device.view_for(Api::cuda) : nullptr;
  if (view == nullptr && opencl) view = device.view_for(Api::opencl);
  return view != nullptr && (computes_in != Dtype::float64 || view->has_float64) ? view : nullptr;
}

bool KernelNeeds::is_exact_on(const Device& device) const {
  const DeviceView* view = view_on(device);
  return view != nullptr && (computes_in != Dtype::float32 || view->rounds_float32_correctly);
}

}  // namespace gpuherd
