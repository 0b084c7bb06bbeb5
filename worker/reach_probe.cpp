#include "gpuherd/worker/reach_probe.hpp"

#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// The slack of a window, up to where its fence begins.
constexpr std::size_t kProbeGuardBytes = 2 * kMiB;

class Probe {
 public:
  Probe(Mover& mover, Stage& stage, ProbedCall& probed, Interval rows)
      : mover_(mover), stage_(stage), probed_(probed), call_(probed.call), rows_(rows) {}

  void run() {
    stage_.set_up(call_, rows_, kProbeGuardBytes, probed_.arguments);
    const Results usual = run_with(kPoisons[0], std::nullopt);
    for (const std::byte poison : std::span(kPoisons).subspan(1)) {
      const Results other = run_with(poison, std::nullopt);
      // Atomics may give another result each time, whatever the guards hold.
      if (differ(usual, other) && repeats(usual, kPoisons[0]) && repeats(other, poison))
        blame(usual, poison);
    }
  }

 private:
  using Results = std::vector<std::string>;

  // With the poison around one argument, or around all.
  Results run_with(std::byte poison, std::optional<std::size_t> only) {
    Results before(call_.arguments.size());
    Results after(call_.arguments.size());
    const bool is_first = std::exchange(is_first_run_, false);
    const auto is_watched = [&](std::size_t i, const BoundArray& array) {
      return is_first && is_split(array.role) &&
             (probed_.unprotected[i] || (array.role == Role::inout && array.use.halo > 0));
    };
    mover_.complete([&] {
      stage_.fill(mover_, call_, probed_.load);
      call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
        if (is_split(array.role) && only.value_or(i) == i && poison != kPoisons[0])
          stage_[i].poison(mover_, poison);
        if (is_watched(i, array)) mover_.fetch(stage_[i].all(), before[i]);
      });
      mover_.stream().launch(probed_.kernel, probed_.arguments, call_.geometry, rows_);
      if (is_first) stage_.check_guards(mover_, call_);
      call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
        if (is_written(array.role) || is_watched(i, array)) mover_.fetch(stage_[i].all(), after[i]);
      });
    });
    call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
      if (is_watched(i, array)) check_unwritten(i, array, before[i], after[i]);
      if (!is_written(array.role)) after[i].clear();
    });
    return after;
  }

  void check_unwritten(std::size_t i, const BoundArray& array, std::string& before,
                       const std::string& after) const {
    if (array.role == Role::inout) {
      const Interval own = call_.own_bytes(array, rows_);
      const std::uint64_t start = own.begin - stage_[i].bytes().begin;
      before.replace(start, own.size(), after, start, own.size());
    }
    if (before != after) fail_on_write_to_input(i, array.role);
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

  bool repeats(const Results& results, std::byte poison) {
    constexpr int kTimes = 4;
    for (int time = 0; time < kTimes; ++time) {
      if (differ(results, run_with(poison, std::nullopt))) return false;
    }
    return true;
  }

  [[noreturn]] void blame(const Results& usual, std::byte poison) {
    std::vector<std::string> names;
    call_.for_each_array_at([&](std::size_t i, const BoundArray& array) {
      if (is_split(array.role) && differ(usual, run_with(poison, i)))
        names.push_back(argument_name(i));
    });
    fail(
        "the kernel reads outside its rows of {}, in the blocks at row {}. If it reads "
        "neighbouring "
        "rows, give the array a \"halo\" of that many; if it may read any, pass the array as "
        "\"whole\", or use \"split\": false",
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

void probe_reach(Mover& mover, Stage& stage, ProbedCall probed, Interval rows) {
  const std::uint64_t block = probed.call.geometry.block.back();
  const std::uint64_t last = divide_rounding_up(rows.size(), block) - 1;
  for (const std::uint64_t number : std::set<std::uint64_t>{0, last / 2, last}) {
    const std::uint64_t first = rows.begin + (number * block);
    Probe(mover, stage, probed, Interval{first, first + block}.within(rows)).run();
  }
}

}  // namespace gpuherd
