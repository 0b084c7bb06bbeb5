#pragma once

#include "gpuherd/dispatcher/server/gpu_monitor.hpp"
#include "gpuherd/dispatcher/server/pauses.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

// Answers that change nothing: what is stored, with what only the living dispatcher knows added.
class Reports {
 public:
  Reports(const Setup& setup, Store& store, const JobLoop& jobs, const CommandExecutor& commands,
          const Workers& workers, const GpuMonitor& monitor, const Pauses& pauses)
      : setup_(setup),
        store_(store),
        ledger_(jobs.ledger()),
        queue_(jobs.queue()),
        commands_(commands),
        workers_(workers),
        monitor_(monitor),
        pauses_(pauses) {}

  [[nodiscard]] JobPage page(JobRanges jobs, bool with_details = false) const;
  // Costs the same however many jobs there are, unless it names some.
  [[nodiscard]] Overview overview(const GetOverview& request) const;
  [[nodiscard]] Progress progress(const JobRanges& jobs, const Tally& tally) const;

 private:
  using Turns = std::map<JobId, JobQueue::Turn>;

  [[nodiscard]] Turns forecast() const;
  // The median of the latest jobs of its sweep, or of earlier ones that are like it.
  [[nodiscard]] std::optional<Seconds> usual_time(const Store::Group& group, JobId job) const;
  [[nodiscard]] JobDetails details_of(JobId job) const;
  [[nodiscard]] JobReport complete(JobReport report) const;
  [[nodiscard]] DeviceStatus device_status(DeviceIndex device) const;
  [[nodiscard]] std::vector<GroupStatus> current_groups(std::uint64_t most,
                                                        const Turns& turns) const;
  [[nodiscard]] GroupStatus group_status(const Store::Group& group, const Tally& tally,
                                         std::uint64_t most_listed, const Turns& turns) const;

  const Setup& setup_;
  Store& store_;
  const Ledger& ledger_;
  const JobQueue& queue_;
  const CommandExecutor& commands_;
  const Workers& workers_;
  const GpuMonitor& monitor_;
  const Pauses& pauses_;
};

}  // namespace gpuherd
