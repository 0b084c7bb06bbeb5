// Memory through which arrays pass between a program, its pool's processes and the workers.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "gpuherd/client/task.hpp"
#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/common/posix/mapping.hpp"

namespace gpuherd::python {

// A memfd, mapped whole.
class Region : public std::enable_shared_from_this<Region> {
 public:
  explicit Region(Fd memfd);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  // Unique in this process.
  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] int fd() const { return memfd_.get(); }
  [[nodiscard]] std::span<std::byte> bytes() const { return mapping_.bytes(); }
  void close_descriptor() { memfd_.reset(); }
  // Frees those pages for every process that maps them. Does nothing in a forked child.
  void discard(std::span<const std::byte> pages) const;
  // Grows whenever a region goes.
  static std::uint64_t count_of_gone();

  // What the dispatcher knows it by, and on which connection.
  struct Registration {
    std::uint64_t connection = 0;
    std::shared_ptr<const SharedMemory> memory;
  };
  std::unique_ptr<Registration> registration;
  // Then nobody knows when its last user is done.
  bool is_known_elsewhere = false;

 private:
  std::uint64_t id_;
  pid_t process_;
  Fd memfd_;
  Mapping mapping_;
};

// Bytes in a region, which are not reused while a Piece refers to them.
struct Piece {
  std::shared_ptr<Region> region;
  std::span<std::byte> bytes;
  bool is_shared = false;   // part of an array from `gpuherd.empty`, and not a copy of something
  bool is_private = false;  // it is already this process's own copy

  [[nodiscard]] std::uint64_t offset() const { return bytes.data() - region->bytes().data(); }
  // A copy of it, made page by page as it is written to.
  [[nodiscard]] Piece copy_on_write() const;
  void copy_to(std::span<std::byte> target) const;
};

// The same region, which calls `released` once all copies of the result have gone.
template <class Released>
std::shared_ptr<Region> with_release(std::shared_ptr<Region> region, Released released) {
  Region* const pointer = region.get();
  // A weak_ptr keeps the deleter, which must not keep the region.
  return {pointer, [region = std::move(region), released = std::move(released)](Region*) mutable {
            released(std::move(region));
          }};
}

// All of these may be called from any thread. Memory that is given back is kept for reuse, since
// fresh pages cost several times as much as a copy.

Piece copy_to_shared_memory(std::span<const std::byte> bytes);
// In a region of its own, since workers register whole regions with their GPUs.
Piece allocate_array(std::size_t bytes);
// Has `find_array` know a region that another process has allocated.
void note_array(const std::shared_ptr<Region>& region);
// Nothing unless all of them lie in such an array.
std::optional<Piece> find_array(std::span<const std::byte> bytes);
// Frees what has not been reused for that long.
void free_spare_memory(std::chrono::milliseconds unused_for);

inline constexpr std::chrono::seconds kTimeToReuse{5};

}  // namespace gpuherd::python
