#include "gpuherd/agent/devices/sampler.hpp"

#include <algorithm>
#include <csignal>

#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/model/protocols/version_check.hpp"

namespace gpuherd {

Sampler::Sampler(EventLoop& loop, const std::vector<Device>& devices,
                 const Environment& environment, OnSample on_sample)
    : loop_(loop),
      environment_(environment),
      on_sample_(std::move(on_sample)),
      is_useful_(!std::ranges::all_of(devices, &Device::is_cpu)),
      has_nvidia_cards_(std::ranges::any_of(
          devices, [](const Device& device) { return device.view().vendor == Vendor::nvidia; })) {
  for (const Device& device : devices) request_.devices.push_back({device.pci, device.uuid});
}

void Sampler::ask(std::vector<std::int32_t> timed) try {
  constexpr std::chrono::seconds kPatience{10};
  if (!helper_) {
    helper_.emplace(loop_,
                    Helper::Options{"gpuherd-monitor", {"serve", exact_version()}, environment_},
                    each<Sample>([this](const Sample& sample, Channel&) { on_answer(sample); }),
                    [this](int status) {
                      if (is_asking_) on_failure("the monitor " + describe_exit(status));
                      helper_.reset();
                    });
  }
  request_.timed = std::move(timed);
  helper_->link().send(request_);
  // A long turn of our own, such as a huge submission, must not pass for NVML's silence.
  helper_->link().flush();
  is_asking_ = true;
  // A driver that is only slow must get to its answer in the end.
  const int factor = 1 << std::min(failures_in_a_row_, 4U);
  timer_.set(factor * time_for_cards(kPatience, request_.devices.size()), [this] {
    if (helper_) helper_->link().drain();
    if (is_asking_) on_failure("NVML did not answer");
  });
} catch (const Error& error) {
  on_failure(error.what());
}

void Sampler::on_failure(const std::string& what) {
  if (failures_in_a_row_++ == 0) log("{}", what);
  if (helper_) helper_->process().signal(SIGKILL);
  is_asking_ = false;
  timer_.cancel();
  is_useful_ = has_nvidia_cards_;
  // NVML knows no other cards, so nobody is to wait for its word on those.
  Sample of_none;
  of_none.devices.resize(request_.devices.size());
  on_sample_(has_nvidia_cards_ ? nullptr : &of_none);
}

void Sampler::on_answer(const Sample& sample) {
  if (!is_asking_ || sample.devices.size() != request_.devices.size() ||
      sample.cpu_times.size() != request_.timed.size())
    return;
  request_.with_distances = false;
  failures_in_a_row_ = 0;
  has_known_a_device_ =
      has_known_a_device_ ||
      std::ranges::any_of(sample.devices, [](const auto& known) { return known.has_value(); });
  is_useful_ = has_known_a_device_ || (has_nvidia_cards_ && sample.may_know_more_later);
  if (!is_useful_ && helper_) helper_->process().signal(SIGKILL);
  is_asking_ = false;
  timer_.cancel();
  on_sample_(&sample);
}

}  // namespace gpuherd
