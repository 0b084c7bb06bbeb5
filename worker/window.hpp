#pragma once

#include <array>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/worker/mover.hpp"

namespace gpuherd {

// What guard zones hold. Read as numbers, they are far below zero, far above it, and zero.
inline constexpr std::array kPoisons{std::byte{0xfe}, std::byte{0x7e}, std::byte{0}};
inline constexpr std::size_t kGuardBytes = 4 * kKiB;

// Some bytes of an array in device memory, between guard zones. Beyond those, the places where the
// rest of the array would lie are unmapped, on a device that can do that.
class Window {
 public:
  struct Plan {
    Interval bytes;
    std::uint64_t array_bytes = 0;
    std::size_t guard = 0;
    bool has_whole_indices = true;  // or else the kernel counts from the window's start
    bool is_reused = false;
    bool guards_all_slack = false;  // so that nothing lies between the guards and the fence
  };

  // Keeps its memory if that will do. Nothing may be under way in it.
  void place(Backend& backend, const Plan& plan);

  [[nodiscard]] Interval bytes() const { return bytes_; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] DeviceArray argument() const { return {memory_.get(), origin_}; }
  [[nodiscard]] DeviceRange part(Interval bytes) const {
    return {memory_.get(), front_ + (bytes.begin - bytes_.begin), bytes};
  }
  [[nodiscard]] DeviceRange all() const { return part(bytes_); }

  // The nearest parts of the guards, as the bytes of the array that would lie there.
  [[nodiscard]] std::array<DeviceRange, 2> neighbours() const;

  void poison(Mover& mover, std::byte value) const;
  // `on_damage` is told whether the guard lies past the end of the whole array.
  void check_guards(Mover& mover, std::byte value,
                    const std::function<void(bool)>& on_damage) const;

 private:
  [[nodiscard]] std::array<DeviceRange, 2> guards() const;

  std::unique_ptr<DeviceMemory> memory_;
  std::size_t capacity_ = 0;
  std::size_t fence_ = 0;
  Interval bytes_;
  std::size_t front_ = 0;
  std::size_t back_ = 0;
  std::int64_t origin_ = 0;
  std::uint64_t array_bytes_ = 0;
};

// `array` is such as "argument 2".
[[noreturn]] void fail_on_stray_write(const std::string& array, bool is_past_end, bool has_grid);

}  // namespace gpuherd
