#include "gpuherd/model/jobs/job_details.hpp"

#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {

void describe_in(JobReport& report, const JobSpec& spec) {
  report.description = describe(spec);
  report.parameters = spec.parameters;
  report.group = spec.group;
  const auto* command = std::get_if<CommandWork>(&spec.work);
  if (command != nullptr && command->fills_id)
    report.description = with_job_id(std::move(report.description), report.id);
  report.description = shortened(report.description, kLongestDescription);
  if (command != nullptr && !command->log.empty())
    report.log = with_job_id(command->log, report.id);
}

}  // namespace gpuherd
