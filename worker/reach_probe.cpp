#include "gpuherd/worker/reach_probe.hpp"

#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// Ones are what a kernel that counts or masks its neighbours looks for, where the data has none.
enum class Neighbours : std::uint8_t { as_they_are, ones };
// A poison, or values in the array's own type.
using Filling = std::variant<std::byte, Neighbours>;

constexpr std::array<Filling, 5> kFillings{kPoisons[0], kPoisons[1], kPoisons[2],
                                           Neighbours::as_they_are, Neighbours::ones};
// A probe takes about as long as so many rows of blocks.
constexpr std::uint64_t kRunsOfAProbe = 12;
constexpr std::uint64_t kMostHeldInputs = 256 * kMiB;

class Probe {
 public:
  Probe(Mover& mover, Stage& stage, ProbedCall& probed, Interval rows)
      : mover_(mover), stage_(stage), probed_(probed), call_(probed.call), rows_(rows) {}

  void run() {
    stage_.set_up(call_, rows_, Stage::Guards::thorough, probed_.arguments);
    const Results usual = run_with(kPoisons[0], std::nullopt);
    if (!call_.has(Role::in) && !call_.has(Role::inout)) return;
    for (const Filling filling : std::span(kFillings).subspan(1)) {
      const Results other = run_with(filling, std::nullopt);
      // Atomics may give another result each time, whatever the guards hold.
      if (differ(usual, other) && repeats(usual, kPoisons[0]) && repeats(other, filling))
        blame(usual, filling);
    }
  }

 private:
  using Results = std::vector<std::string>;

  void surround(std::size_t i, const BoundArray& array, Filling filling) {
    if (const auto* poison = std::get_if<std::byte>(&filling))
      return stage_[i].poison(mover_, *poison);
    if (!is_read(array.role)) return;
    for (const DeviceRange& range : stage_[i].neighbours()) {
      if (filling == Filling(Neighbours::as_they_are)) {
        probed_.load(i, range);
      } else if (const auto one = TypedNumber(1).as(part_of(array.dtype))) {
        mover_.send(range, [&](std::span<std::byte> piece, std::uint64_t /*at*/) {
          fill_with(array.dtype, *one, piece);
        });
      }
    }
  }

  // With the filling around one argument, or around all.
  Results run_with(Filling filling, std::optional<std::size_t> only) {
    Results before(call_.arguments.size());
    Results after(call_.arguments.size());
    Results written(call_.arguments.size());
    const bool is_first = std::exchange(is_first_run_, false);
    const auto is_watched = [&](std::size_t i, const BoundArray& array) {
      return is_first && is_split(array.role) &&
             (probed_.unprotected[i] || (array.role == Role::inout && array.use.halo > 0));
    };
    mover_.complete([&] {
      stage_.fill(mover_, call_, rows_, probed_.load);
      call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
        if (is_split(array.role) && only.value_or(i) == i && filling != kFillings[0])
          surround(i, array, filling);
        if (is_watched(i, array)) mover_.fetch(read_only_part(i, array), before[i]);
      });
      mover_.stream().launch(probed_.kernel, probed_.arguments, call_.geometry, rows_);
      if (is_first) stage_.check_guards(mover_, call_);
      call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
        if (is_watched(i, array)) mover_.fetch(read_only_part(i, array), after[i]);
        if (is_written(array.role))
          mover_.fetch(stage_[i].ranges(call_.own_bytes(array, rows_)), written[i]);
      });
    });
    call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
      if (before[i] != after[i]) fail_on_write_to_input(i, array.role);
    });
    return written;
  }

  [[nodiscard]] std::vector<DeviceRange> read_only_part(std::size_t i,
                                                        const BoundArray& array) const {
    const Intervals own = is_written(array.role) ? call_.own_bytes(array, rows_) : Intervals();
    return stage_[i].ranges(without(stage_[i].parts(), own));
  }

  [[nodiscard]] bool differ(const Results& one, const Results& other) const {
    bool found = false;
    call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
      if (found || one[i] == other[i]) return;
      // A poison leaves no small difference, and the order of atomic sums no large one.
      const double tolerance = std::min(tolerance_of(array.dtype, bytes_of(one[i])),
                                        tolerance_of(array.dtype, bytes_of(other[i])));
      found = first_difference(array.dtype, bytes_of(one[i]), bytes_of(other[i]), tolerance)
                  .has_value();
    });
    return found;
  }

  bool repeats(const Results& results, Filling filling) {
    constexpr int kTimes = 4;
    for (int time = 0; time < kTimes; ++time) {
      if (differ(results, run_with(filling, std::nullopt))) return false;
    }
    return true;
  }

  [[noreturn]] void blame(const Results& usual, Filling filling) {
    std::vector<std::string> names;
    call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
      if (!is_split(array.role) || !differ(usual, run_with(filling, i))) return;
      names.push_back(
          argument_name(i) +
          (array.use.halo > 0 ? fmt::format(", whose \"halo\" is only {}", array.use.halo) : ""));
    });
    if (rows_.end == call_.rows() && rows_.size() < call_.geometry.block.back() &&
        call_.geometry.grid.size() == 1) {
      fail(
          R"(the kernel's last block reads outside {}. The grid is rounded up to whole blocks, so )"
          R"(a thread beyond it must do nothing. If it reads its neighbours, give the array a "halo")",
          names.empty() ? "its arrays" : join(names, " and "));
    }
    fail(
        "the kernel reads outside its rows of {}, in the blocks at row {}. If it reads "
        "neighbouring rows, give the array a \"halo\" of that many, and \"wrap\" if the last is "
        "next to the first; "
        "if it may read any, pass the array as \"whole\", or use \"split\": false",
        names.empty() ? "its arrays" : join(names, " and "), with_commas(rows_.begin));
  }

  Mover& mover_;
  Stage& stage_;
  ProbedCall& probed_;
  const KernelCall& call_;
  Interval rows_;
  bool is_first_run_ = true;
};

}  // namespace

bool hold_inputs_instead_of_probing(KernelCall& call) {
  const Geometry& geometry = call.geometry;
  if (!geometry.is_cut() || geometry.blocks(geometry.grid.size() - 1) > kRunsOfAProbe ||
      call.has(Role::inout) || call.bytes_in(Role::in) > kMostHeldInputs)
    return false;
  for (BoundArgument& argument : call.arguments) {
    auto* array = std::get_if<BoundArray>(&argument);
    if (array != nullptr && array->role == Role::in) array->use.halo = array->planes().rows;
  }
  return true;
}

void probe_reach(Mover& mover, Stage& stage, ProbedCall probed, Interval rows) {
  const std::uint64_t block = probed.call.geometry.block.back();
  const std::uint64_t last = divide_rounding_up(rows.size(), block) - 1;
  for (const std::uint64_t number : std::set<std::uint64_t>{0, last / 2, last}) {
    const std::uint64_t first = rows.begin + (number * block);
    Probe(mover, stage, probed, Interval{first, first + block}.within(rows)).run();
  }
}

}  // namespace gpuherd
