// A named pipe for each grant. The kernel knows whether anyone still has its reading end, so a
// grant ends with its holders however they end, and the next arbiter finds out as well as this one.

#pragma once

#include <functional>
#include <map>
#include <string>

#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/model/ids.hpp"

namespace gpuherd {

class GrantPipes {
 public:
  GrantPipes(std::string folder, EventLoop& loop, std::function<void(GrantId)> on_ended);

  // For a grant of an earlier arbiter. False if it has ended.
  bool inherit(GrantId grant);
  // After those.
  void remove_the_rest() const;

  // The reading end.
  Fd offer(GrantId grant);
  void remove(GrantId grant);
  [[nodiscard]] bool contains(GrantId grant) const { return pipes_.contains(grant); }

 private:
  struct Pipe {
    Pipe(EventLoop& loop, Fd end) : inlet(std::move(end)), watch(loop, inlet.get()) {}

    Fd inlet;
    Watch watch;
  };

  [[nodiscard]] std::string path_of(GrantId grant) const;

  std::string folder_;
  EventLoop& loop_;
  std::function<void(GrantId)> on_ended_;
  std::map<GrantId, Pipe> pipes_;
};

}  // namespace gpuherd
