#pragma once

#include <vector>

#include "gpuherd/code/copy_manifest.hpp"

namespace gpuherd {

// The links by which a frozen copy has all that is not code.
//
// A file of the project gets a hard link where it can, since tools then treat it as the file. All
// else gets a symbolic link. That is relative, so that a copy of it in another place leads nowhere,
// and what is done to such a copy cannot harm the real data.
class DataLinks {
 public:
  explicit DataLinks(const CopyManifest& copy);

  // Makes them match the real folders. `spared` are sources that count as data.
  void refresh(const std::set<std::string>& spared);

  // True if the copy's entry for that path is still the link that was made for it.
  [[nodiscard]] bool is_intact(const std::string& path) const;
  // If that is one of these symbolic links, wherever it lies now, the path that it was made for.
  [[nodiscard]] std::optional<std::string> source_of(const std::string& link) const;
  // Those within the project, with the inodes of the hard ones, and 0 for the others.
  [[nodiscard]] const std::map<std::string, ino_t>& all() const { return made_; }

 private:
  [[nodiscard]] std::string target_for(const std::string& path) const;
  [[nodiscard]] bool is_stale(const std::string& path) const;
  void link(const std::string& path);
  // The sources and packages that the project has gained since, which the job is not to find.
  void drop_newer_code(std::vector<std::string>& paths, const std::set<std::string>& spared);

  const CopyManifest& copy_;
  std::string way_out_;  // the name of a link to /, which no other copy has
  std::map<std::string, ino_t> made_;
  std::map<std::string, bool> is_ignored_;
};

}  // namespace gpuherd
