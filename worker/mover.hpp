#pragma once

#include <functional>
#include <vector>

#include "gpuherd/worker/array_io.hpp"
#include "gpuherd/worker/backend.hpp"

namespace gpuherd {

// Some bytes of an array, and where the first of them lies on the device.
struct DeviceRange {
  const DeviceMemory* memory = nullptr;
  std::size_t offset = 0;
  Interval bytes;
};

// A stream with the pinned memory that its copies pass through, in pieces if they are large.
// Nothing is certain to be done before `finish`.
class Mover {
 public:
  // Both get a piece, and its position in the array.
  using Fill = std::function<void(std::span<std::byte>, std::uint64_t)>;
  using Use = std::function<void(Bytes, std::uint64_t)>;

  explicit Mover(Backend& backend) : backend_(backend) {}

  Stream& stream();
  // Has that much pass without a wait, within a limit. Only while nothing is under way.
  void expect(std::size_t bytes);
  // For a kernel that works in the host's memory. The same holds.
  std::span<std::byte> lend(std::size_t bytes);

  void send(const DeviceRange& to, const Fill& fill);
  void fetch(const DeviceRange& from, Use use);
  // One after another. `into` gets their size at once.
  void fetch(const std::vector<DeviceRange>& from, std::string& into);
  void load(const DeviceRange& to, const ArrayHome& home);
  void store(const DeviceRange& from, const ArrayHome& home);
  // The bytes of the array that both have.
  void copy(const DeviceRange& to, const DeviceRange& from);
  void fill(const DeviceRange& range, std::byte value);
  // A `reduce` array, for a launch of these rows.
  void fill_with_start(const DeviceRange& range, const BoundArray& array, Interval rows);

  void finish();
  // After an error: waits, so that no copy outlives its memory, and drops what was fetched.
  void abandon();
  void release_memory() { staging_.reset(); }

  // Runs `work` and finishes, or abandons what it has begun.
  template <class Work>
  void complete(Work work) {
    try {
      work();
      finish();
    } catch (const KernelFault&) {
      throw;
    } catch (...) {
      abandon();
      throw;
    }
  }

 private:
  std::span<std::byte> take(std::size_t most_bytes);

  Backend& backend_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<PinnedMemory> staging_;
  std::size_t used_ = 0;
  std::vector<std::function<void()>> when_finished_;
};

// Sizes come in few steps, so that chunks of slowly growing size do not allocate each time.
std::size_t generous(std::size_t bytes);

inline constexpr std::size_t kAlignment = 256;

inline std::size_t aligned(std::size_t bytes) {
  return round_up(bytes, kAlignment);
}

}  // namespace gpuherd
