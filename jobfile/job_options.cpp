#include "gpuherd/jobfile/job_options.hpp"

#include <algorithm>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/jobfile/id_placeholder.hpp"
#include "gpuherd/jobfile/job_reader.hpp"
#include "gpuherd/jobfile/job_terms.hpp"
#include "gpuherd/jobfile/size_budget.hpp"

namespace gpuherd {

Error GivenOptions::as_option_error(const JsonError& error) {
  std::string message = error.what();
  const std::size_t end = message.find("\" must be ");
  if (!message.starts_with('"') || end == std::string::npos) return Error{message};
  std::string key = message.substr(1, end - 1);
  if (!takes_key(JobSort::command, key) && !takes_key(JobSort::call, key)) return Error{message};
  std::ranges::replace(key, '_', '-');
  return Error{fmt::format("--{} takes {}", key, message.substr(message.find(" be ") + 4))};
}

void apply_options(const GivenOptions& options, Submission& submission) {
  const JobEdit edit =
      GivenOptions::blamed([&] { return read_terms(options.keys, current_folder()); });
  const bool fills_id = GivenOptions::blamed([&] { return uses_job_id(options.keys, false); });
  SizeBudget budget;
  for (JobSpec& job : submission.jobs) {
    edit.apply_to(job);
    if (auto* work = std::get_if<CommandWork>(&job.work); work != nullptr && fills_id)
      work->fills_id = true;
    job.held = find_member(options.keys, "held") != nullptr;
    budget.charge(job);
  }
  for (JobGroup& group : submission.groups) edit.apply_to(group.terms);
}

}  // namespace gpuherd
