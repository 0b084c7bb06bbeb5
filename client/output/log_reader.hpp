#pragma once

#include <cstdint>
#include <string>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// Reads a job's log while it grows, stepping over the part that was dropped to bound it.
class LogReader {
 public:
  explicit LogReader(std::string path) : path_(std::move(path)) {}

  // Empty when there is no more for now.
  std::string read_more();
  void skip_to_last(std::uint64_t bytes);
  void skip_to_last_lines(std::uint64_t lines);
  bool exists();

 private:
  std::string path_;
  Fd file_;
  std::uint64_t offset_ = 0;
};

}  // namespace gpuherd
