#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

// Which devices a submitter's visibility mask leaves. The drivers are asked, once per mask, since
// only they know what its numbers mean.
class Masks {
 public:
  using Resolved = std::function<void(const VisibleDevices&, const std::string& problem)>;

  Masks(const Setup& setup, EventLoop& loop) : setup_(setup), loop_(loop) {}

  // Calls back at once, unless the mask is new.
  void resolve(const Environment& submitter, Resolved resolved);
  // After the node has gained devices.
  void forget() { known_.clear(); }

 private:
  using Mask = std::vector<std::string>;

  const Setup& setup_;
  EventLoop& loop_;
  std::map<Mask, std::vector<std::string>> known_;
  std::map<Mask, std::vector<Resolved>> waiting_;
};

}  // namespace gpuherd
