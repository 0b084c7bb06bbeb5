#pragma once

#include <map>
#include <set>
#include <string>

#include "gpuherd/model/jobs/pins.hpp"

namespace gpuherd {

// What is in a frozen copy. The copy of a path is that path under `prefix`, so that `..` leads out
// of the project as it usually does. Paths here are the real ones, and the folder / is "".
struct CopyManifest {
  std::string slot;  // the folder that has the copy, and this
  std::string store;
  Code code;
  std::map<std::string, std::string> frozen;  // each file's version in the copy
  std::set<std::string> folders;              // their other entries are links to the real ones
  bool is_reusable = true;

  static CopyManifest load(const std::string& slot);
  void save() const;

  [[nodiscard]] std::string prefix() const { return slot + "/fs"; }
  // It exists while a job has the copy. It has that job's id, and the time of its start.
  [[nodiscard]] std::string in_use_mark() const { return slot + "/in-use"; }
};

// Changes with any write to the file. Empty if there is no such file.
std::string version_of(const std::string& path);

// Empty unless that is a link.
std::string read_link(const std::string& path);

}  // namespace gpuherd
