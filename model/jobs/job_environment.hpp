// The variables by which a job, and a gpuherd client inside it, knows its place in the queue.
#pragma once

#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/model/ids.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

// Tells a job from all others, also from those of a queue that was removed.
std::string job_key(JobId job, const std::string& submission_token);
std::string job_key_in(const Environment& environment);

// Marks the variables of a job that has been given its own mask in place of `submitter`'s.
void mark_as_job(Environment& job, const Environment& submitter, const StateFolder& queue);
// `id` and `attempt` are what the job is told, which in a cluster's batch are not the queue's own.
void name_attempt(Environment& job, const std::string& key, JobId id, std::uint32_t attempt);

// True for a variable that is of one login or one allocation, such as DISPLAY.
bool describes_session(std::string_view name);
// True for one that says where a machine has its software, such as PATH.
bool describes_software(std::string_view name);

// The job of this queue that a process with these variables is a part of, or 0.
JobId enclosing_job(const Environment& environment, const StateFolder& queue);

// How many jobs of this queue lie between such a process and the user: 0 outside any.
std::uint32_t nesting_depth(const Environment& environment, const StateFolder& queue);

// What a job submits to its own queue may use all that the job's submitter could. So this puts that
// mask back, unless the job has set one of its own.
Environment with_submitters_mask(Environment environment, const StateFolder& queue);

}  // namespace gpuherd
