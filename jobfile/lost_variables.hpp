#pragma once

#include <map>
#include <set>
#include <string>

#include "gpuherd/common/shell/shell_text.hpp"

namespace gpuherd {

// The variables that the lines of jobs set beside their work. A script would keep them for its
// later lines, and jobs do not.
class LostVariables {
 public:
  // Those that a line sets, with whether it exports them.
  using Names = std::map<std::string, bool>;

  // Both throw for a line that would use one of them in a script.
  void add_job(const ShellText& line, std::size_t number);
  void add_setting(const ShellText& line);

 private:
  void check(const ShellText& line, const Names& own) const;
  [[nodiscard]] bool is_used_by(const ShellText& line, const Names& own,
                                const std::string& name) const;

  std::map<std::string, std::size_t> lost_;  // with the lines that have set them
  std::set<std::string> exported_;           // by any line
  std::set<std::string> exported_for_all_;   // by a line that is no job
};

}  // namespace gpuherd
