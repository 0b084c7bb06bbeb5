#pragma once

#include "gpuherd/cli/command_line.hpp"
#include "gpuherd/client/queue.hpp"

namespace gpuherd {

// The option --cluster.
class QueueChoice {
 public:
  explicit QueueChoice(CommandLine& line) {
    line.value("--cluster", "RECORD", record_,
               "The batch of `gpuherd cluster` that has this record folder");
  }
  QueueChoice(const QueueChoice&) = delete;
  QueueChoice& operator=(const QueueChoice&) = delete;

  // Once the line has been parsed.
  [[nodiscard]] Queue open() const { return record_ ? Queue::of_batch(*record_) : Queue(); }

 private:
  std::optional<std::string> record_;
};

}  // namespace gpuherd
