#pragma once

#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/hosts/head/inbox.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"

namespace gpuherd {

// The part that a job on several hosts has on this one. Its keeper writes a log of its own, from
// which the lines go to the inbox as another host's would. Its outcome is kept as a host would.
class LocalPart {
 public:
  LocalPart(EventLoop& loop, const std::string& staging, std::shared_ptr<Inbox> inbox);

  [[nodiscard]] const std::string& log() const { return log_; }
  void keep_outcome(const AttemptEnded& ended) const;
  [[nodiscard]] std::optional<JobReport> kept_outcome() const;
  // It may block.
  static void copy_rest(const std::string& log, Inbox& inbox);

 private:
  void follow();

  EventLoop& loop_;
  std::string log_;
  std::string outcome_file_;
  std::shared_ptr<Inbox> inbox_;
  Timer timer_{loop_};
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace gpuherd
