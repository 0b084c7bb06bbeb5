#include "gpuherd/worker/output_reads.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

class OutputReadCheck {
 public:
  OutputReadCheck(Mover& mover, const Stage& stage, const Tile& tile, Interval rows,
                  const std::function<void()>& fill, const std::function<void()>& launch)
      : mover_(mover),
        stage_(stage),
        tile_(tile),
        call_(tile.order.launch),
        rows_(rows),
        fill_(fill),
        launch_(launch) {
    call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
      const ArrayHome& home = tile.bindings[i].destination;
      const auto holds_values = [&](Interval bytes) {
        return !is_filled_with(home.span(bytes), {});
      };
      if (array.may_be_read && home.is_buffer() &&
          std::ranges::any_of(call_.own_bytes(array, rows), holds_values))
        suspects_.push_back(i);
    });
  }

  void run() {
    if (suspects_.empty()) return;
    const Results usual = run_after([](std::size_t, const DeviceRange&) {});
    const Results from_values = run_after([&](std::size_t i, const DeviceRange& range) {
      mover_.send(range, [&](std::span<std::byte> piece, std::uint64_t at) {
        tile_.bindings[i].destination.read(at, piece);
      });
    });
    if (usual == from_values) return;

    // Atomics may give another result each time.
    const Results again = run_after([](std::size_t, const DeviceRange&) {});
    // What the kernel leaves out may differ, and is what stays whatever it was before.
    const std::array<Results, 2> from_poisons{run_from(kPoisons[0]), run_from(kPoisons[1])};
    call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
      if (usual[i] != again[i]) return;
      const std::size_t size = size_of(part_of(array.dtype));
      const bool is_suspect = std::ranges::count(suspects_, i) > 0;
      for (std::size_t at = 0; at < usual[i].size(); at += size) {
        const auto element = [&](const Results& results) {
          return bytes_of(results[i]).subspan(at, size);
        };
        const bool is_left_out = is_suspect && is_filled_with(element(usual), {}) &&
                                 is_filled_with(element(from_poisons[0]), kPoisons[0]) &&
                                 is_filled_with(element(from_poisons[1]), kPoisons[1]);
        if (!is_left_out && !std::ranges::equal(element(usual), element(from_values)))
          blame(is_suspect ? std::vector{i} : suspects_);
      }
    });
  }

 private:
  using Results = std::vector<std::string>;

  Results run_after(const Stage::Load& change_suspect) {
    Results results(call_.arguments.size());
    mover_.complete([&] {
      fill_();
      for (const std::size_t i : suspects_) {
        for (const DeviceRange& range : stage_[i].ranges()) change_suspect(i, range);
      }
      launch_();
      call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
        if (is_written(array.role))
          mover_.fetch(stage_[i].ranges(call_.own_bytes(array, rows_)), results[i]);
      });
    });
    return results;
  }

  Results run_from(std::byte poison) {
    return run_after([&](std::size_t, const DeviceRange& range) { mover_.fill(range, poison); });
  }

  [[noreturn]] static void blame(const std::vector<std::size_t>& arguments) {
    std::vector<std::string> names(arguments.size());
    std::ranges::transform(arguments, names.begin(), argument_name);
    fail(
        R"(the kernel reads {}, which is "out" and so starts as zeros, but your array holds other )"
        R"(values. Make it "inout" to have them; if the kernel is to start from zeros, zero the array)",
        join(names, " or "));
  }

  Mover& mover_;
  const Stage& stage_;
  const Tile& tile_;
  const KernelCall& call_;
  Interval rows_;
  const std::function<void()>& fill_;
  const std::function<void()>& launch_;
  std::vector<std::size_t> suspects_;
};

}  // namespace

void check_outputs_unread(Mover& mover, const Stage& stage, const Tile& tile, Interval rows,
                          const std::function<void()>& fill, const std::function<void()>& launch) {
  OutputReadCheck(mover, stage, tile, rows, fill, launch).run();
}

}  // namespace gpuherd
