#pragma once

#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/hosts/head/inbox.hpp"

namespace gpuherd {

// The log of the part that a job on several hosts has on this one. Its keeper writes a file of its
// own, from which the lines go to the inbox as another host's would.
class LocalPart {
 public:
  LocalPart(EventLoop& loop, std::string log, std::shared_ptr<Inbox> inbox);

  [[nodiscard]] const std::string& log() const { return log_; }
  // It may block.
  static void copy_rest(const std::string& log, Inbox& inbox);

 private:
  void follow();

  EventLoop& loop_;
  std::string log_;
  std::shared_ptr<Inbox> inbox_;
  Timer timer_{loop_};
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace gpuherd
