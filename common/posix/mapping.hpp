#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace gpuherd {

// Writable memory with an inaccessible fence on both sides, so that a kernel that runs past either
// end faults instead of damaging a neighbour.
class Mapping {
 public:
  static Mapping anonymous(std::size_t bytes) { return {-1, bytes}; }
  static Mapping shared(int fd, std::size_t bytes) { return {fd, bytes}; }

  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  Mapping(int fd, std::size_t bytes);

  std::span<std::byte> bytes_;
};

}  // namespace gpuherd
