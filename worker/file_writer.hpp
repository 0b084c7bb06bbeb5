#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "gpuherd/common/arrays/values.hpp"
#include "gpuherd/common/posix/mapping.hpp"

namespace gpuherd {

// Writes an output file from several threads. Linux lets one `write` into a file at a time, while
// any number may fill a mapping; but that is several times slower on some kernels and file systems.
// So both are timed, and a thread uses the mapping when that beats waiting for its turn.
class FileWriter {
 public:
  FileWriter(int fd, std::string path) : fd_(fd), path_(std::move(path)) {}

  void write(Bytes values, std::uint64_t offset);
  // False if the file cannot take it that way, and `write` must.
  bool write_through_mapping(Bytes values, std::uint64_t offset);

 private:
  // Null if there can be none.
  std::shared_ptr<const Mapping> window_at(std::uint64_t start);

  int fd_;
  std::string path_;
  std::atomic<bool> cannot_map_ = false;
  std::mutex turn_;  // so that a write is timed without its wait
  std::atomic<unsigned> in_line_ = 0;
  std::atomic<double> write_seconds_per_byte_ = 0;
  std::atomic<double> mapped_seconds_per_byte_ = 0;

  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<const Mapping>> windows_;
};

}  // namespace gpuherd
