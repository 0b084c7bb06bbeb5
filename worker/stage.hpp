#pragma once

#include <vector>

#include "gpuherd/worker/window.hpp"

namespace gpuherd {

// The device memory for some rows of one call: a window for each array but the `whole` ones.
class Stage {
 public:
  // Fills a range of the argument at that position with what it holds before the call.
  using Load = std::function<void(std::size_t, const DeviceRange&)>;

  explicit Stage(Backend& backend) : backend_(backend) {}

  // Thorough ones leave nothing unguarded up to the fences, and take longer to check.
  // With a margin, the nearest rows of an input lie before its guards, so a read there is right.
  enum class Guards : std::uint8_t { narrow, narrow_with_margin, thorough };

  // Puts the windows among `arguments`.
  void set_up(const KernelCall& call, Interval rows, Guards guards,
              std::vector<KernelArgument>& arguments);
  void fill(Mover& mover, const KernelCall& call, Interval rows, const Load& load,
            std::byte poison = kPoisons[0]) const;
  void check_guards(Mover& mover, const KernelCall& call, std::byte poison = kPoisons[0]) const;

  const Window& operator[](std::size_t argument) const { return windows_[argument]; }
  // Leaves the windows of at most that size, for the next rows.
  void shrink(std::size_t most_bytes);

 private:
  Backend& backend_;
  std::vector<Window> windows_;
};

// How much of a `whole` array is compared, to see a write to it.
inline constexpr std::uint64_t kWatchedTableBytes = kMiB;

// For an array, or the halo of one, that the job says is only read.
[[noreturn]] void fail_on_write_to_input(std::size_t position, Role role);

}  // namespace gpuherd
