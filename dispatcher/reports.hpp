#pragma once

#include "gpuherd/common/wire/client_protocol.hpp"
#include "gpuherd/dispatcher/admission.hpp"
#include "gpuherd/dispatcher/gpu_monitor.hpp"
#include "gpuherd/dispatcher/pauses.hpp"

namespace gpuherd {

// Answers that change nothing: what is stored, with what only the living dispatcher knows added.
class Reports {
 public:
  Reports(const Core& core, const Admission& admission, const CommandJobs& commands,
          const Workers& workers, const GpuMonitor& monitor, const Pauses& pauses)
      : core_(core),
        admission_(admission),
        commands_(commands),
        workers_(workers),
        monitor_(monitor),
        pauses_(pauses) {}

  [[nodiscard]] JobPage page(JobRanges jobs) const;
  // Costs the same however many jobs there are, unless it names some.
  [[nodiscard]] Overview overview(const GetOverview& request) const;
  [[nodiscard]] Progress progress(const JobRanges& jobs, const Tally& tally) const;

 private:
  [[nodiscard]] std::string description_of(JobId job) const;
  [[nodiscard]] JobReport complete(JobReport report) const;
  [[nodiscard]] DeviceStatus device_status(DeviceIndex device) const;
  [[nodiscard]] std::vector<GroupStatus> current_groups(std::uint64_t most) const;
  [[nodiscard]] GroupStatus group_status(const Store::Group& group, const Tally& tally,
                                         std::uint64_t most_listed) const;

  Core core_;
  const Admission& admission_;
  const CommandJobs& commands_;
  const Workers& workers_;
  const GpuMonitor& monitor_;
  const Pauses& pauses_;
};

}  // namespace gpuherd
