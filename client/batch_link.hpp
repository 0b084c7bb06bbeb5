#pragma once

// Internal to the library.

#include "gpuherd/client/batch_view.hpp"
#include "gpuherd/client/queue.hpp"

namespace gpuherd {

// Stands in for a dispatcher. What only reads is answered from a batch's record, and what changes
// jobs is left there for rank 0.
class BatchLink {
 public:
  explicit BatchLink(const std::string& path) : view_(path) {}

  [[nodiscard]] const BatchView& view() const { return view_; }

  Reply answer(const Request& request);
  // Also returns when the batch ends, with the jobs that it has left unfinished.
  std::optional<Tally> wait(const JobRanges& jobs, const WaitOptions& options);

 private:
  Reply ask_rank_0(const Request& request);
  void refresh_if_stale();

  BatchView view_;
  std::chrono::steady_clock::time_point refreshed_at_ = std::chrono::steady_clock::now();
};

}  // namespace gpuherd
