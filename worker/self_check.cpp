#include "gpuherd/worker/self_check.hpp"

#include <array>
#include <cmath>
#include <thread>

#include <fmt/core.h>

#include "gpuherd/common/devices/nvml_library.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/worker/backend.hpp"

#ifdef GPUHERD_HAS_CUDA
#include "gpuherd/worker/cuda/nvrtc.hpp"
#endif

namespace gpuherd {

void print_driver_facts() {
  const NvmlLibrary nvml;
  std::array<char, 96> version{};
  if (nvml.call("nvmlSystemGetDriverVersion", version.data(), unsigned{version.size() - 1}))
    fmt::print("driver\t{}\n", version.data());
  unsigned cards = 0;
  unsigned not_persistent = 0;
  nvml.call("nvmlDeviceGetCount_v2", &cards);
  for (unsigned card = 0; card < cards; ++card) {
    NvmlLibrary::Handle handle = nullptr;
    int mode = 0;
    if (nvml.call("nvmlDeviceGetHandleByIndex_v2", card, &handle) &&
        nvml.call("nvmlDeviceGetPersistenceMode", handle, &mode) && mode == 0)
      ++not_persistent;
  }
  fmt::print("cards\t{}\nnot_persistent\t{}\n", cards, not_persistent);
  try {
#ifdef GPUHERD_HAS_CUDA
    constexpr int kAnyArchitecture = 80;
    const std::string identity = cuda::Nvrtc(kAnyArchitecture).identity();
    fmt::print("nvrtc\t{}\n", identity.substr(0, identity.rfind(" for ")));
#else
    fail("this gpuherd was built without CUDA; install nvcc, and build it again");
#endif
  } catch (const Error& error) {
    fmt::print("nvrtc_problem\t{}\n", error.what());
  }
}

void work_lightly(std::chrono::seconds time) {
  using Clock = std::chrono::steady_clock;
  std::vector<DeviceView> views = probe(Api::cuda, "").views;
  if (views.empty()) views = probe(Api::opencl, "").views;
  if (views.empty()) fail("it sees no device");
  for (const DeviceView& view : views) fmt::print("sees\t{}\n", view.uuid.value_or(""));
  if (time.count() == 0) return;

  const std::unique_ptr<Backend> backend = open_backend(views[0]);
  // Their squares are exact in float32.
  std::vector<float> roots(views[0].kind == DeviceKind::cpu ? 1 << 16 : 1 << 24);
  for (std::size_t at = 0; at < roots.size(); ++at) roots[at] = static_cast<float>(at % 4096);
  std::vector<float> values = roots;
  for (float& value : values) value *= value;
  const std::span bytes = std::as_writable_bytes(std::span(values));
  const auto kernel = backend->load_built_in("sqrt", Dtype::float32);
  const auto input = backend->allocate(bytes.size(), 0);
  const auto output = backend->allocate(bytes.size(), 0);
  const auto stream = backend->make_stream();
  stream->upload(*input, 0, bytes);
  for (const auto end = Clock::now() + time; Clock::now() < end;) {
    const auto start = Clock::now();
    for (int launch = 0; launch < 10; ++launch)
      stream->launch(
          *kernel, std::vector<KernelArgument>{DeviceArray{input.get()}, DeviceArray{output.get()}},
          {}, {0, values.size()});
    stream->wait();
    std::this_thread::sleep_for(4 * (Clock::now() - start));
  }
  stream->download(bytes, *output, 0);
  stream->wait();
  if (!views[0].rounds_float32_correctly) {
    for (float& value : values) value = std::round(value);
  }
  if (values != roots) fail("its square roots are wrong");
}

}  // namespace gpuherd
