#pragma once

#include <chrono>
#include <map>
#include <set>
#include <string>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// What a job may read or write, as far as its words tell.
struct NamedFiles {
  std::string shell;  // a stamp of it; empty if nothing is to be stamped
  std::vector<std::string> paths;
  std::string folder;

  static auto fields(auto& self) { return std::tie(self.shell, self.paths, self.folder); }
};

NamedFiles files_named_by(const JobSpec& job);

// Tells whether a job's work still stands: its shell, the files that it names, and the project's
// modules that those import are as they were, and the files that it names and has made are there. A
// file that changed while the job ran is taken for one that it writes, unless it is a script.
class InputStamps {
 public:
  // By the position of the file among those that the job names.
  using Stamps = std::map<std::size_t, std::string>;

  Stamps at_start(const NamedFiles& files);
  // As they are stored.
  std::string at_end(const NamedFiles& files, const Stamps& at_start);
  [[nodiscard]] bool have_changed(const NamedFiles& files, const std::string& stored);

 private:
  struct Contents {
    std::string version;
    std::string digest;
    std::vector<std::string> imports;
  };
  struct Imported {
    std::chrono::steady_clock::time_point valid_until;
    std::string stamp;
  };

  // Null unless that is a file.
  const Contents* contents_of(const std::string& path);
  std::string stamp_of(const std::string& path);
  std::string stamp_of_imports(const std::string& script, const std::string& folder);

  std::map<std::string, Contents> contents_;
  std::map<std::pair<std::string, std::string>, Imported> imported_;
};

}  // namespace gpuherd
