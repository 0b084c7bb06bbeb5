#pragma once

#include <map>

#include "gpuherd/code/source_files.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// Tells whether a project's code may have changed, for the price of one system call.
class ProjectWatch {
 public:
  enum class News : std::uint8_t {
    none,
    perhaps_output,  // a new folder or config file, as jobs make them too
    changed
  };

  // From now on. It may block.
  void watch(const std::string& root, const SourceFiles& sources);
  // All since the last `forget`.
  News news();
  void forget();

 private:
  [[nodiscard]] News weigh(int watch, std::uint32_t mask, const std::string& name) const;

  Fd events_;
  std::map<int, std::string> folders_;  // by watch
  std::set<std::string> files_;
  std::set<std::string> code_folders_;
  bool is_blind_ = true;
  News news_ = News::none;
};

}  // namespace gpuherd
