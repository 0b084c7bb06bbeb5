#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace gpuherd {

// What a node has a certain amount of, beside its devices.
enum class Resource : std::uint8_t { cores, ram };
inline constexpr std::array kResources{Resource::cores, Resource::ram};

// An amount of each.
struct Resources {
  std::array<std::uint64_t, kResources.size()> amounts{};

  std::uint64_t& operator[](Resource resource) {
    return amounts.at(static_cast<std::size_t>(resource));
  }
  std::uint64_t operator[](Resource resource) const {
    return amounts.at(static_cast<std::size_t>(resource));
  }

  [[nodiscard]] bool any() const { return *this != Resources{}; }
  [[nodiscard]] bool fits_within(const Resources& room) const {
    return std::ranges::all_of(
        kResources, [&](Resource resource) { return (*this)[resource] <= room[resource]; });
  }

  Resources& operator+=(const Resources& other) {
    for (const Resource resource : kResources) (*this)[resource] += other[resource];
    return *this;
  }
  // No amount goes below zero.
  Resources& operator-=(const Resources& other) {
    for (const Resource resource : kResources)
      (*this)[resource] -= std::min((*this)[resource], other[resource]);
    return *this;
  }
  auto operator<=>(const Resources&) const = default;
};

inline Resources least_of(Resources one, const Resources& other) {
  for (const Resource resource : kResources)
    one[resource] = std::min(one[resource], other[resource]);
  return one;
}

}  // namespace gpuherd
