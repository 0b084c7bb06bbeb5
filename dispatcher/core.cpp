#include "gpuherd/dispatcher/core.hpp"

namespace gpuherd {

JobRecord& begin_attempt(Ledger& ledger, Attempt attempt) {
  JobRecord& record = ledger.set_state(attempt.job, JobState::running);
  record.report = {.id = attempt.job,
                   .name = std::move(record.report.name),
                   .state = JobState::running,
                   .attempts = attempt.number,
                   .submitted_at = record.report.submitted_at,
                   .started_at = microseconds_now()};
  record.sealed = false;
  return record;
}

}  // namespace gpuherd
