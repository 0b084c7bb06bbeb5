#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace gpuherd {

// A number that cannot be mistaken for one with another tag. 0 stands for none.
template <class Tag>
struct Id {
  std::uint64_t value = 0;

  Id& operator++() {
    ++value;
    return *this;
  }
  auto operator<=>(const Id&) const = default;
};

}  // namespace gpuherd

template <class Tag>
struct std::hash<gpuherd::Id<Tag>> {
  std::size_t operator()(gpuherd::Id<Tag> id) const noexcept { return id.value; }
};
