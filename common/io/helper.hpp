#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpuherd/common/io/link.hpp"
#include "gpuherd/common/posix/process.hpp"

namespace gpuherd {

// A child of the dispatcher with a link to it: a worker, a keeper or the monitor.
class Helper {
 public:
  struct Options {
    std::string program;
    std::vector<std::string> arguments;
    Environment environment;
    int second_descriptor = kNullDevice;
    bool outlives_dispatcher = false;
  };

  // `exited` gets the wait status once every message has been handled. It may destroy the helper.
  Helper(EventLoop& loop, const Options& options, Link::Receive receive,
         std::function<void(int)> exited);

  [[nodiscard]] const Process& process() const { return process_; }
  Link& link() { return link_; }

 private:
  Helper(EventLoop& loop, const Options& options, std::pair<Fd, Fd> sockets, Link::Receive receive);

  Link link_;
  Process process_;
  Watch exit_watch_;
};

}  // namespace gpuherd
