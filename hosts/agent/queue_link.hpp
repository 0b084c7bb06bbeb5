#pragma once

#include <deque>

#include "gpuherd/client/connection.hpp"
#include "gpuherd/common/io/link.hpp"

namespace gpuherd {

// A connection to the host's own dispatcher that never waits for an answer.
class QueueLink {
 public:
  using Answer = std::function<void(Reply&)>;

  // With `on_ended`, it follows the jobs that it submits, and must not ask for pages of jobs.
  QueueLink(EventLoop& loop, const Connection& connection,
            std::function<void(JobReport&)> on_ended = {});

  void ask(const Request& request, Answer answer = [](Reply& /*reply*/) {});
  [[nodiscard]] bool is_idle() const { return answers_.empty(); }

 private:
  void take(Reply& reply);

  std::function<void(JobReport&)> on_ended_;
  Link link_;
  std::deque<Answer> answers_;
};

}  // namespace gpuherd
