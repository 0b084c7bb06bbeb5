#pragma once

#include <array>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/worker/mover.hpp"

namespace gpuherd {

// What guard zones hold. Read as numbers, they are far below zero, far above it, and zero.
inline constexpr std::array kPoisons{std::byte{0xfe}, std::byte{0x7e}, std::byte{0}};
inline constexpr std::size_t kGuardBytes = 4 * kKiB;

// Some parts of an array in device memory, each between guard zones, and as far apart as in the
// array. Beyond those, the places where the
// rest of the array would lie are unmapped, on a device that can do that.
class Window {
 public:
  struct Plan {
    Intervals parts;
    std::uint64_t array_bytes = 0;
    std::size_t guard = 0;
    bool has_whole_indices = true;  // or else the kernel counts from the window's start
    bool is_reused = false;
    bool guards_all_slack = false;  // so that nothing lies between the guards and the fence
  };

  // Keeps its memory if that will do. Nothing may be under way in it.
  void place(Backend& backend, const Plan& plan);

  [[nodiscard]] const Intervals& parts() const { return parts_; }
  [[nodiscard]] bool has_all() const { return total_size(parts_) == array_bytes_; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] DeviceArray argument() const { return {memory_.get(), origin_, array_bytes_}; }

  [[nodiscard]] DeviceRange part(Interval bytes) const {
    return {memory_.get(), offset_of(bytes.begin), bytes};
  }
  // Of a window that has one part.
  [[nodiscard]] DeviceRange all() const { return part(hull_of(parts_)); }
  [[nodiscard]] std::vector<DeviceRange> ranges(const Intervals& bytes) const;
  [[nodiscard]] std::vector<DeviceRange> ranges() const { return ranges(parts_); }
  // The nearest parts of the guards, as the bytes of the array that would lie there.
  [[nodiscard]] std::vector<DeviceRange> neighbours() const;
  // What it has of that range.
  void copy_to(Mover& mover, const DeviceRange& to) const;

  void poison(Mover& mover, std::byte value) const;
  // `on_damage` is told whether the guard lies past the end of the whole array.
  void check_guards(Mover& mover, std::byte value,
                    const std::function<void(bool)>& on_damage) const;

 private:
  [[nodiscard]] std::uint64_t offset_of(std::uint64_t position) const {
    return front_ + (position - hull_of(parts_).begin);
  }
  void allocate(Backend& backend, const Intervals& needed, bool is_reused, std::size_t fence);

  std::unique_ptr<DeviceMemory> memory_;
  std::size_t capacity_ = 0;
  std::size_t fence_ = 0;
  Intervals parts_;
  // These two count from the start of the memory.
  Intervals usable_;
  Intervals guards_;
  std::size_t front_ = 0;  // before the first part
  std::int64_t origin_ = 0;
  std::uint64_t array_bytes_ = 0;
};

// `array` is such as "argument 2".
[[noreturn]] void fail_on_stray_write(const std::string& array, bool is_past_end, bool has_grid);

}  // namespace gpuherd
