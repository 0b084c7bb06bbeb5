#pragma once

#include "gpuherd/code/source_files.hpp"
#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/model/jobs/pins.hpp"

namespace gpuherd {

// A bare git repository that has projects' sources as trees. Every call runs git, and may block.
class CodeStore {
 public:
  explicit CodeStore(std::string path) : path_(std::move(path)) {}

  struct Change {
    char kind = 'M';  // 'A' for added, 'D' for deleted
    std::string path;
  };

  // Only the files that have changed since the last time are read.
  [[nodiscard]] Code store(const std::string& root, const SourceFiles& sources, bool fsync) const;

  [[nodiscard]] SourceFiles list(const std::string& root,
                                 const std::set<std::string>& named = {}) const;

  void check_out(const std::string& id, const std::string& folder) const;
  [[nodiscard]] std::string read(const std::string& id, const std::string& path) const;
  [[nodiscard]] std::vector<Change> changes(const std::string& from, const std::string& to) const;
  [[nodiscard]] std::string patch(const std::string& from, const std::string& to) const;

  [[nodiscard]] std::set<std::string> files_of(const std::string& id) const;

  // A tree with all its files, for another store.
  [[nodiscard]] std::string pack(const std::string& id) const;
  void unpack(std::string packed) const;

  // This alone does not block. It is empty while the store is in use.
  [[nodiscard]] Fd try_to_lock() const;
  // With that lock. Removes all but these.
  void prune(const std::vector<std::string>& ids) const;

 private:
  void create() const;

  std::string path_;
};

}  // namespace gpuherd
