#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The message of the Error that `action` throws.
template <class Action>
std::string error_of(const Action& action) {
  try {
    static_cast<void>(action());
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

class ScratchFolder {
 public:
  ScratchFolder() {
    if (mkdtemp(path_.data()) == nullptr) throw Error("cannot create a scratch folder");
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  void write(const std::string& name, std::string_view content) const {
    replace_file(*this / name, content);
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "gpuherd-test-XXXXXX";
};

}  // namespace gpuherd
