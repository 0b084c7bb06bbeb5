#pragma once

#include <set>
#include <string>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// What a job may read or write, as far as its words tell. Stored stamps go by a path's position.
struct NamedFiles {
  std::string shell;  // a stamp of it; empty if nothing is to be stamped
  std::vector<std::string> paths;
  std::string folder;

  static auto fields(auto& self) { return std::tie(self.shell, self.paths, self.folder); }
};

NamedFiles files_named_by(const JobSpec& job);
// Those of them that it begins anew with `>`.
std::set<std::string> files_overwritten_by(const CommandWork& command);
std::set<std::string> named_by_several(const std::vector<JobSpec>& jobs);
// Any other file that changes while its job runs may be an output.
bool is_surely_input(const std::string& path);
// False for a checkpoint, a cache or a database, which a job reads and then writes itself.
bool may_be_edited(const std::string& path);

}  // namespace gpuherd
