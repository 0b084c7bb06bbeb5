#include "gpuherd/jobfile/job_options.hpp"

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/jobfile/id_placeholder.hpp"
#include "gpuherd/jobfile/job_terms.hpp"
#include "gpuherd/jobfile/size_budget.hpp"
#include "gpuherd/model/jobs/job_keys.hpp"

namespace gpuherd {

Error GivenOptions::as_option_error(const JsonError& error) {
  const auto* mismatch = dynamic_cast<const JsonTypeError*>(&error);
  const JobKey* key = mismatch != nullptr ? find_key(mismatch->key()) : nullptr;
  if (key == nullptr || key->option == nullptr) return Error{error.what()};
  return Error{fmt::format("{} takes {}", key->option_name(), mismatch->expectation())};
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
