#pragma once

#include "gpuherd/dispatcher/server/admission.hpp"

namespace gpuherd {

// Jobs that get another chance, or other terms.
class JobEdits {
 public:
  JobEdits(Store& store, JobLoop& jobs, TermsBuilder& terms, Admission& admission)
      : store_(store), jobs_(jobs), terms_(terms), admission_(admission) {}

  // Queues again those that did not succeed, and the jobs that were skipped because of them.
  Sliced<JobRanges> retry(Retry request);

  // Returns those that had not started. If the change suits any of them ill, none gets it.
  Sliced<JobRanges> update(Update request);

 private:
  // A JobEdit on its way to some jobs.
  struct Editing {
    JobEdit edit;
    JobRanges named;
    JobRanges jobs;  // those of them that are in a state for it
    bool are_finished = false;
    Admission::Batch batch;
  };

  Sliced<JobRanges> with_skipped_followers(JobRanges jobs);
  Sliced<> prepare(Editing& editing, bool to_front);
  Sliced<> refuse_cycles(const Editing& editing);
  [[nodiscard]] bool applies_to(const Editing& editing, JobId job) const;
  Sliced<JobRanges> carry_out(Editing& editing);
  Sliced<> change_sweeps(const Editing& editing);

  Store& store_;
  JobLoop& jobs_;
  TermsBuilder& terms_;
  Admission& admission_;
};

}  // namespace gpuherd
