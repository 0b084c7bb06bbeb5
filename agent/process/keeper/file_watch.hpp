#pragma once

#include <map>
#include <string>
#include <vector>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// Tells which files have changed while a job ran, and which of them had been read before. A job
// that overwrites its output does not read it, so the others may be inputs that somebody has
// edited.
class FileWatch {
 public:
  struct Change {
    std::size_t number = 0;
    std::string path;
    std::string version_before;
    bool was_read = false;
  };

  // A file, or the first files under a folder. It does nothing if inotify has no room.
  void watch(std::size_t number, const std::string& path);
  // This ends all watches.
  std::vector<Change> take_changes();

 private:
  void watch_file(std::size_t number, const std::string& path);

  Fd events_;
  bool has_asked_ = false;
  std::multimap<int, Change> files_;  // by their watches
};

}  // namespace gpuherd
