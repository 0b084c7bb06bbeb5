// Files on their way from a frozen copy into the project. These throw filesystem errors too.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace gpuherd {

// Also true for a link that leads nowhere.
bool is_there(const std::string& path);
bool is_real_folder(const std::string& path);
bool have_same_bytes(const std::string& one, const std::string& other);

// Small enough to be compared with its frozen form.
bool is_small_file(const std::string& path);
// As `version_0` is. Two runs may both have taken such a folder for their own.
bool is_numbered(const std::string& folder);

// If both have only added lines to `before`, as the jobs of a sweep do to one table, `theirs` gets
// those of `own`, which is removed.
bool append_if_both_added(const std::string& before, const std::string& own,
                          const std::string& theirs);
// Between file systems, the original goes only once the copy is whole and on the disk.
void move_whole(const std::string& from, const std::string& to);
// "out.csv" becomes "out.MARK.csv", or a longer name if that is taken.
std::string free_name_beside(const std::string& path, const std::string& mark);
std::string free_name(const std::string& path);

std::vector<std::string> at_most_a_few(std::vector<std::string> warnings);

// What has had to go beside the name that its job gave it.
class Renames {
 public:
  // Moves `from` beside `path`, and returns a warning.
  std::string move_beside(const std::string& from, const std::string& path, const std::string& job);
  [[nodiscard]] bool empty() const { return names_.empty(); }
  // A path in the job's result would else lead to somebody else's file.
  void apply_to(std::string& result) const;

 private:
  std::map<std::string, std::string> names_;  // the new ones, by the old paths
};

}  // namespace gpuherd
