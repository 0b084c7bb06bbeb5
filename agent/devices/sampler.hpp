// Asks the monitor, the process that holds NVML, since that is large and can hang.

#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/io/helper.hpp"
#include "gpuherd/model/protocols/monitor_protocol.hpp"

namespace gpuherd {

class Sampler {
 public:
  // Null if NVML has failed.
  using OnSample = std::function<void(const Sample*)>;
  static constexpr std::chrono::seconds kRestAfterFailure{2};

  Sampler(EventLoop& loop, const std::vector<Device>& devices, const Environment& environment,
          OnSample on_sample);

  // The first sample has the distances.
  void ask(std::vector<std::int32_t> timed = {});
  [[nodiscard]] bool is_asking() const { return is_asking_; }
  // False once NVML is known to know none of the devices.
  [[nodiscard]] bool is_useful() const { return is_useful_; }

 private:
  void on_answer(const Sample& sample);
  void on_failure(const std::string& what);

  EventLoop& loop_;
  const Environment& environment_;
  OnSample on_sample_;
  SampleRequest request_{.with_distances = true};
  bool is_useful_;
  bool is_asking_ = false;
  bool has_nvidia_cards_;
  bool has_known_a_device_ = false;
  std::uint32_t failures_in_a_row_ = 0;
  std::optional<Helper> helper_;
  Timer timer_{loop_};
};

}  // namespace gpuherd
