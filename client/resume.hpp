#pragma once

#include "gpuherd/client/queue.hpp"

namespace gpuherd {

struct Resumption {
  std::uint64_t done = 0;
  std::uint64_t outdated = 0;
  JobRanges unfinished;  // earlier jobs that are still at work on some of it

  [[nodiscard]] std::string text() const;
};

// Takes those jobs out of the submission that the queue has done, and whose work still stands, and
// those that it has yet to finish. The others then wait for the queue's jobs in their place.
// See PossibleInputs for `assumed_old`.
Resumption leave_out_done(Queue& queue, Submission& submission,
                          const std::vector<std::string>& assumed_old);

}  // namespace gpuherd
