#pragma once

#include <string>
#include <vector>

namespace gpuherd {

// The sources and config files that jobs have written into their projects, and that nobody has
// changed since. They are a pipeline's data, although they look like code.
class WrittenCode {
 public:
  explicit WrittenCode(const std::string& store, const char* name = "written")
      : folder_(store + "/" + name) {}

  void note(const std::string& path) const;
  [[nodiscard]] bool has(const std::string& path) const;
  // Also true if it has changed since.
  [[nodiscard]] bool was_noted(const std::string& path) const;
  // Forgets the files that have gone.
  void prune() const;
  [[nodiscard]] std::vector<std::string> within(const std::string& root) const;

 private:
  std::string folder_;
};

// A job without a snapshot has written over that file.
void note_overwritten(const std::string& store, const std::string& path);
void forget_removed_files(const std::string& store);
// False again once the file has changed.
bool is_overwritten(const std::string& store, const std::string& path);

}  // namespace gpuherd
