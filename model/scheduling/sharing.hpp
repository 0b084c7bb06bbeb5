// What decides how jobs share a card.
#pragma once

#include <cstdint>
#include <tuple>

namespace gpuherd {

// What a job takes while it works, beside its memory.
struct Footprint {
  std::uint32_t load_percent = 0;  // of its card's time
  std::uint32_t core_percent = 0;  // 100 is one core

  bool operator==(const Footprint&) const = default;
  static auto fields(auto& self) { return std::tie(self.load_percent, self.core_percent); }
};

// How a job is kept apart from others once an MPS server has spoiled an attempt of it.
enum class Isolation : std::uint8_t {
  none,
  own_context,  // it leaves gpuherd's server, and takes turns
  own_card,     // an administrator's server cannot be left
};

}  // namespace gpuherd
