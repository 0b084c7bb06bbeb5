#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "gpuherd/client/connection.hpp"
#include "gpuherd/cluster/messages.hpp"

namespace gpuherd {

// One node's dispatcher for the length of a batch. It ends, with all that it runs, when this
// process does, however that happens.
class Node {
 public:
  Node(const Lead& lead, Submitter submitter);

  // Readable when `collect` may have something.
  [[nodiscard]] int fd() const { return connection_.channel.fd(); }

  void start(Assignment assignment);
  // The jobs that have ended, under the ids that they were assigned with.
  std::vector<JobReport> collect();
  // Returns when nothing is left of it.
  void close();

 private:
  Submitter submitter_;
  Connection connection_;
  std::deque<JobId> unanswered_;
  std::unordered_map<JobId, JobId> assigned_ids_;
};

}  // namespace gpuherd
