#pragma once

#include "gpuherd/agent/node/agent.hpp"
#include "gpuherd/dispatcher/queue/outlook.hpp"
#include "gpuherd/dispatcher/server/job_loop.hpp"
#include "gpuherd/dispatcher/server/pauses.hpp"
#include "gpuherd/hosts/head/hosts.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

// Answers that change nothing: what is stored, with what only the living dispatcher knows added.
class Reports {
 public:
  using LogOf = std::function<std::string(JobId)>;

  Reports(Store& store, const JobLoop& jobs, const Agent& agent, const Hosts& hosts,
          const Pauses& pauses, LogOf log_of)
      : store_(store),
        ledger_(jobs.ledger()),
        queue_(jobs.queue()),
        agent_(agent),
        hosts_(hosts),
        pauses_(pauses),
        log_of_(std::move(log_of)) {}

  [[nodiscard]] JobPage page(JobRanges jobs, bool with_details = false) const;
  // Costs the same however many jobs there are, unless it names some.
  [[nodiscard]] Overview overview(const GetOverview& request) const;
  [[nodiscard]] Progress progress(const JobRanges& jobs, const Tally& tally) const;

  [[nodiscard]] Turns forecast() const;
  [[nodiscard]] std::optional<Seconds> usual_time(JobId job) const {
    return usual_time(store_.groups().of(job), job);
  }
  [[nodiscard]] DeviceStatus device_status(const Node& node, DeviceIndex device) const;

 private:
  // The median of the latest jobs of its sweep, or of earlier ones that are like it.
  [[nodiscard]] std::optional<Seconds> usual_time(const JobGroupRow& group, JobId job) const;
  [[nodiscard]] JobDetails details_of(JobId job) const;
  [[nodiscard]] JobReport complete(JobReport report) const;

  [[nodiscard]] std::vector<GroupStatus> current_groups(std::uint64_t most,
                                                        const Turns& turns) const;
  [[nodiscard]] GroupStatus group_status(const JobGroupRow& group, const Tally& tally,
                                         std::uint64_t most_listed, const Turns& turns) const;

  Store& store_;
  const Ledger& ledger_;
  const JobQueue& queue_;
  const Agent& agent_;
  const Hosts& hosts_;
  const Pauses& pauses_;
  LogOf log_of_;
};

}  // namespace gpuherd
