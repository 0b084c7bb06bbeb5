#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

// Every way in which a job's state may change.
inline constexpr auto kTransitions = std::to_array<std::pair<JobState, JobState>>({
    {JobState::queued, JobState::running},
    {JobState::queued, JobState::cancelled},
    {JobState::queued, JobState::skipped},
    {JobState::queued, JobState::failed},   // its device was not at fault after all
    {JobState::running, JobState::queued},  // for another attempt
    {JobState::running, JobState::succeeded},
    {JobState::running, JobState::failed},
    {JobState::running, JobState::cancelled},
    {JobState::running, JobState::lost},
    // By `retry`.
    {JobState::failed, JobState::queued},
    {JobState::cancelled, JobState::queued},
    {JobState::skipped, JobState::queued},
    {JobState::lost, JobState::queued},
});

inline bool is_legal(JobState from, JobState to) {
  return std::ranges::count(kTransitions, std::pair(from, to)) > 0;
}

}  // namespace gpuherd
