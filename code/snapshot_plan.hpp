#pragma once

#include "gpuherd/code/code_store.hpp"
#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/scripts.hpp"

namespace gpuherd {

// What the jobs of one request ask of their snapshots, as far as their words and scripts tell.
class SnapshotPlan {
 public:
  void add(const JobSpec& job);
  // Throws if a job would do something else in a frozen copy of that project than in the project.
  [[nodiscard]] SourceFiles sources_of(const CodeStore& store, const std::string& root) const;

 private:
  // A folder, and a text or a path.
  using InFolder = std::pair<std::string, std::string>;

  void check_scripts(const std::string& root, const SourceFiles& sources) const;

  std::set<std::string> named_;   // configs and shell scripts
  std::string python_path_word_;  // of a command that sets that variable
  std::set<InFolder> walks_;
  std::set<std::string> words_;  // of the first commands, which their scripts may get
  std::map<InFolder, std::uint32_t> jobs_by_script_;
  std::map<InFolder, std::uint32_t> jobs_by_file_added_to_;
};

}  // namespace gpuherd
