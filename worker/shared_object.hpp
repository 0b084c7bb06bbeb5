#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/worker/backend.hpp"

namespace gpuherd {

// A file or a client's buffer that the dispatcher has passed to this worker.
class SharedObject {
 public:
  SharedObject(Fd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] const std::string& path() const { return path_; }

  // For a buffer: maps it and registers it with the device, both only once.
  void prepare_buffer(Backend& backend);
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  [[nodiscard]] bool is_registered() const { return registration_ != nullptr; }

 private:
  Fd fd_;
  std::string path_;
  std::optional<Mapping> mapping_;
  std::span<std::byte> bytes_;
  bool registration_tried_ = false;
  std::unique_ptr<HostRegistration> registration_;
};

}  // namespace gpuherd
