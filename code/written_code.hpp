#pragma once

#include <string>
#include <vector>

namespace gpuherd {

// The sources and config files that jobs have written into their projects, and that nobody has
// changed since. They are a pipeline's data, although they look like code.
class WrittenCode {
 public:
  explicit WrittenCode(const std::string& store) : folder_(store + "/written") {}

  void note(const std::string& path) const;
  [[nodiscard]] bool has(const std::string& path) const;
  // Also true if it has changed since.
  [[nodiscard]] bool was_noted(const std::string& path) const;
  [[nodiscard]] std::vector<std::string> within(const std::string& root) const;

 private:
  std::string folder_;
};

}  // namespace gpuherd
