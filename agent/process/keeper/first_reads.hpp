#pragma once

#include <map>
#include <set>
#include <string>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// Tells which files were read before anything wrote to them. A job that only overwrites its output
// never does that, so these may be inputs that somebody has edited.
class FirstReads {
 public:
  // It does nothing for what is no plain file, or if inotify has no room.
  void watch(std::size_t number, const std::string& path);
  // The numbers of those files. This ends all watches.
  std::set<std::size_t> take();

 private:
  Fd events_;
  bool has_asked_ = false;
  std::multimap<int, std::size_t> numbers_;  // by their watches
};

}  // namespace gpuherd
