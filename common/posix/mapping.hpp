#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "gpuherd/common/arrays/intervals.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// A memfd of zeros whose size is sealed. It takes no room in /dev/shm.
Fd create_shared_memory(std::size_t bytes);
std::uint64_t machine_memory_bytes();

// Writable memory with an inaccessible fence on both sides, so that a kernel that runs past either
// end faults instead of damaging a neighbour.
class Mapping {
 public:
  static Mapping anonymous(std::size_t bytes, std::size_t least_fence = 0) {
    return {-1, bytes, 0, true, least_fence};
  }
  // Only `parts` can be used, which are whole pages. The rest is a fence too.
  static Mapping sparse(const Intervals& parts, std::size_t least_fence);
  static Mapping shared(int fd, std::size_t bytes, std::uint64_t offset = 0) {
    return {fd, bytes, offset};
  }
  // What is written to it stays in this process.
  static Mapping copy_on_write(int fd, std::size_t bytes, std::uint64_t offset) {
    return {fd, bytes, offset, true};
  }

  Mapping(Mapping&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})), fence_(other.fence_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(fence_, other.fence_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  Mapping(int fd, std::size_t bytes, std::uint64_t offset = 0, bool is_private = false,
          std::size_t least_fence = 0);

  std::span<std::byte> bytes_;
  std::size_t fence_;
};

}  // namespace gpuherd
