#include "gpuherd/cli/doctor/kernel_checks.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "gpuherd/client/steps.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::uint32_t kWidth = 1024;
constexpr const char* kWrong = "its result is wrong";

// Each row takes in its two neighbours, so a halo that is wrong shows.
constexpr const char* kStencil = R"(
  if (x >= 1024 || y >= rows) return;
  const size_t i = (size_t)y * 1024 + x;
  to[i] = 3 * from[i] + (y > 0 ? 5 * from[i - 1024] : 1) + (y + 1 < rows ? 7 * from[i + 1024] : 2);
})";

KernelSource stencil() {
  return {
      .entry = "mix_rows",
      .cuda = {std::string(
                   "__global__ void mix_rows(const unsigned* from, unsigned* to, unsigned rows) {\n"
                   "  const unsigned x = blockIdx.x * blockDim.x + threadIdx.x;\n"
                   "  const unsigned y = blockIdx.y * blockDim.y + threadIdx.y;") +
               kStencil},
      .opencl = {std::string(
                     "kernel void mix_rows(global const uint* from, global uint* to, uint rows) {\n"
                     "  const uint x = get_global_id(0), y = get_global_id(1);") +
                 kStencil}};
}

std::vector<std::uint32_t> mixed(const std::vector<std::uint32_t>& from) {
  std::vector<std::uint32_t> to(from.size());
  for (std::size_t i = 0; i < from.size(); ++i)
    to[i] = (3 * from[i]) + (i >= kWidth ? 5 * from[i - kWidth] : 1) +
            (i + kWidth < from.size() ? 7 * from[i + kWidth] : 2);
  return to;
}

}  // namespace

Result KernelChecks::run(Task task, const std::vector<Device>& devices) try {
  std::vector<std::string> ids(devices.size());
  std::ranges::transform(devices, ids.begin(), &Device::id);
  const Future future = client_.submit(task.devices(ids));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!future.wait_for(std::chrono::seconds(1))) {
    std::string problem =
        std::chrono::steady_clock::now() > deadline ? "it has not ended within a minute" : "";
    // A job would wait for such a device to come back.
    for (const DeviceStatus& status : queue_.overview({}, 0).devices) {
      if (status.host.empty() && !status.set_aside.empty() &&
          std::ranges::count(ids, status.device.id) > 0)
        problem = status.set_aside;
    }
    if (problem.empty()) continue;
    future.cancel();
    return {JobState::failed, problem};
  }
  return future.wait();
} catch (const Error& error) {
  return {JobState::failed, error.what()};
}

// Without repeats it is one kernel, and else steps.
Result KernelChecks::run_stencil(const std::vector<Device>& devices, std::uint32_t repeats) {
  // Each device has to be worth its share.
  const auto rows = static_cast<std::uint32_t>(devices.size() * (devices[0].is_cpu() ? 512 : 4096));
  const auto start = client_.allocate<std::uint32_t>(std::size_t{rows} * kWidth);
  const auto end = client_.allocate<std::uint32_t>(start.size());
  std::iota(start.begin(), start.end(), 1U);
  Task task(client_.load(stencil()));
  task.grid({kWidth, rows});
  if (repeats == 0) {
    task.in(start, kWidth, {.halo = 1}).out(end, kWidth).scalar(rows);
  } else {
    Steps steps;
    const NamedArray from = steps.array("from", start, kWidth);
    const NamedArray to = steps.like("to", from);
    steps.add(task.in(from, {.halo = 1}).out(to).scalar(rows));
    task = steps.swap(from, to).repeat(repeats).save(from, end).task();
  }
  Result result = run(std::move(task), devices);
  std::vector<std::uint32_t> expected(start.begin(), start.end());
  for (std::uint32_t repeat = 0; repeat < std::max(repeats, 1U); ++repeat)
    expected = mixed(expected);
  if (result.state == JobState::succeeded && !std::ranges::equal(end, expected))
    return {JobState::failed, kWrong};
  return result;
}

bool KernelChecks::check_device(const Device& device) {
  if (std::ranges::none_of(device.views, &DeviceView::runs_kernels)) {
    findings_.note(device.id,
                   "it runs commands and calls, but no kernels: " + device.view().why_no_kernels);
    return false;
  }
  // Their squares are exact in float32.
  const auto squares = client_.allocate<float>(4096);
  const auto roots = client_.allocate<float>(squares.size());
  std::vector<float> expected(squares.size());
  std::iota(expected.begin(), expected.end(), 0.0F);
  std::ranges::transform(expected, squares.begin(), [](float root) { return root * root; });
  const Result result = run(square_root(squares, roots), {device});
  if (!device.view().rounds_float32_correctly) {
    for (float& root : roots) root = std::round(root);
  }
  if (result.state != JobState::succeeded || !std::ranges::equal(roots, expected)) {
    findings_.fault(device.id, fmt::format("{} fails a square root: {}", device.view().name,
                                           result.reason.empty() ? kWrong : result.reason));
    return false;
  }
  const Result own = run_stencil({device}, 0);
  if (own.state == JobState::succeeded) {
    findings_.ok(device.id, device.view().name + " gives exact results");
  } else {
    const bool lacks_compiler =
        own.reason != kWrong && findings_.has(Finding::Level::note, "compiler");
    findings_.add({lacks_compiler ? Finding::Level::note : Finding::Level::fault, device.id,
                   fmt::format("{} takes square roots, but fails a kernel of a user's own: {}",
                               device.view().name, own.reason)});
  }
  return own.state == JobState::succeeded;
}

void KernelChecks::check_split(const std::vector<Device>& devices) {
  // The first device that is ready may finish so short a job alone.
  Result result = run_stencil(devices, 0);
  for (int again = 0;
       again < 3 && result.state == JobState::succeeded && result.shares.size() < devices.size();
       ++again)
    result = run_stencil(devices, 0);
  if (result.state != JobState::succeeded) return findings_.fault("split kernel", result.reason);
  findings_.add({result.shares.size() == devices.size() ? Finding::Level::ok : Finding::Level::note,
                 "split kernel",
                 fmt::format("it is exact, and has run on {} of {}", result.shares.size(),
                             counted(devices.size(), "device"))});
}

void KernelChecks::check_halos(const std::string& subject, const std::vector<Device>& devices) {
  const Result result = run_stencil(devices, 3);
  if (result.state != JobState::succeeded) return findings_.fault(subject, result.reason);
  if (!result.warnings.empty()) return findings_.note(subject, result.warnings[0]);
  if (result.steps.exchanged_bytes == 0)
    return findings_.note(subject, "not tried, as steps leave out the slower device");
  findings_.ok(subject, fmt::format("halos arrive intact among {}, {}",
                                    counted(result.shares.size(), "device"),
                                    result.steps.direct ? "directly" : "through the host"));
}

}  // namespace gpuherd
