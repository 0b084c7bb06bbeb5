#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/worker/backend.hpp"
#include "gpuherd/worker/file_writer.hpp"

namespace gpuherd {

// A file or a client's buffer that the dispatcher has passed to this worker.
class SharedObject {
 public:
  SharedObject(Fd fd, std::string path)
      : fd_(std::move(fd)), path_(std::move(path)), writer_(fd_.get(), path_) {}

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] const std::string& path() const { return path_; }

  FileWriter& writer() { return writer_; }

  // For a buffer: maps it and registers it with the device, both only once.
  void prepare_buffer(Backend& backend);
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  // Whether the device gets at its bytes where they lie, and not through a pinned copy.
  [[nodiscard]] bool is_within_reach(HostAccess access) const {
    return access == HostAccess::native || (access == HostAccess::over_the_bus && registration_);
  }

 private:
  Fd fd_;
  std::string path_;
  FileWriter writer_;
  std::optional<Mapping> mapping_;
  std::span<std::byte> bytes_;
  bool registration_tried_ = false;
  std::unique_ptr<HostRegistration> registration_;
};

}  // namespace gpuherd
