#include "gpuherd/worker/steps/division.hpp"

#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "gpuherd/kernels/grid.hpp"

namespace gpuherd {
namespace {

// What one more member, or a new division, must save of a repeat's time.
constexpr double kLeastGain = 0.04;
// Cautious guesses at what a new division costs.
constexpr double kSecondsToAllocate = 0.02;
constexpr double kBytesPerSecond = 2e9;

double seconds_with(const Shares& shares, const Timing& timing) {
  double longest = 0;
  for (std::size_t member = 0; member < shares.size(); ++member) {
    if (shares[member] > 0) longest = std::max(longest, shares[member] * timing.alone[member]);
  }
  return longest + (std::ranges::count(shares, 0.0) + 1 < std::ssize(shares) ? timing.exchange : 0);
}

// By their rows, what the blocks of steps have in common.
std::map<std::uint64_t, std::uint64_t> common_blocks_of(const StepList& list) {
  std::map<std::uint64_t, std::uint64_t> common;
  list.for_each_call([&](const KernelCall& call) {
    std::uint64_t& rows = common.try_emplace(call.rows(), 1).first->second;
    if (call.geometry.is_split() && rows <= call.rows())
      rows = std::lcm(rows, call.geometry.block.back());
  });
  return common;
}

// Steps with the same rows are cut at the same places if they can be, so that no rows move between
// them.
std::vector<Interval> rows_of(const KernelCall& call, std::uint64_t common_block,
                              const Shares& shares) {
  const bool can_be_common =
      call.geometry.is_split() && common_block <= call.rows() / shares.size() / 2;
  const std::uint64_t granule = can_be_common ? common_block : call.geometry.block.back();
  const auto granules = static_cast<double>(divide_rounding_up(call.rows(), granule));
  std::vector<Interval> rows(shares.size());
  double reached = 0;
  std::uint64_t begin = 0;
  Interval* last = nullptr;
  for (std::size_t member = 0; member < shares.size(); ++member) {
    if (shares[member] == 0) continue;
    reached += call.geometry.is_split() ? shares[member] : 1;
    const std::uint64_t end = std::min(
        call.rows(), static_cast<std::uint64_t>(std::llround(reached * granules)) * granule);
    last = &(rows[member] = {std::exchange(begin, end), end});
  }
  if (last != nullptr) last->end = call.rows();
  return rows;
}

}  // namespace

std::optional<Shares> divide(const std::vector<double>& speeds, const Shares& most) {
  constexpr double kRounding = 1e-9;
  // Those that are full soonest come first, and leave the rest to the others.
  std::vector<std::size_t> order;
  for (std::size_t member = 0; member < speeds.size(); ++member) {
    if (speeds[member] > 0) order.push_back(member);
  }
  std::ranges::stable_sort(order, {},
                           [&](std::size_t member) { return most[member] / speeds[member]; });
  Shares shares(speeds.size());
  double left = 1;
  double speed_left = std::accumulate(speeds.begin(), speeds.end(), 0.0);
  for (const std::size_t member : order) {
    shares[member] =
        std::min(most[member], member == order.back() ? left : left * speeds[member] / speed_left);
    left -= shares[member];
    speed_left -= speeds[member];
  }
  return left < kRounding ? std::optional(shares) : std::nullopt;
}

std::optional<Shares> better_division(const Shares& current, const Timing& timing,
                                      const Shares& most, std::uint64_t repeats_left,
                                      std::uint64_t divided_bytes) {
  std::vector<std::size_t> fastest_first(current.size());
  std::iota(fastest_first.begin(), fastest_first.end(), 0);
  std::ranges::stable_sort(fastest_first, {},
                           [&](std::size_t member) { return timing.alone[member]; });
  std::optional<Shares> best;
  std::vector<double> speeds(current.size());
  for (const std::size_t member : fastest_first) {
    if (current[member] > most[member]) return std::nullopt;
    if (current[member] > 0) speeds[member] = 1 / timing.alone[member];
    const std::optional<Shares> shares = divide(speeds, most);
    if (shares &&
        (!best || seconds_with(*shares, timing) < (1 - kLeastGain) * seconds_with(*best, timing)))
      best = shares;
  }
  if (!best) return best;

  double moved = 0;
  double shift = 0;
  for (std::size_t member = 0; member < current.size(); ++member) {
    shift += (*best)[member] - current[member];
    moved += std::abs(shift);
  }
  const double cost = kSecondsToAllocate +
                      (std::min(moved, 1.0) * static_cast<double>(divided_bytes) / kBytesPerSecond);
  const double now = seconds_with(current, timing);
  const double gain = now - seconds_with(*best, timing);
  // One whose share rounds to no rows only holds up the exchange.
  for (std::size_t member = 0; member < current.size(); ++member) {
    if (current[member] > 0 && !std::isfinite(timing.alone[member])) return best;
  }
  return gain > kLeastGain * now && gain * static_cast<double>(repeats_left) > cost ? best
                                                                                    : std::nullopt;
}

std::vector<Intervals> Division::everywhere(std::uint64_t bytes) const {
  std::vector<Intervals> all;
  for (const double share : shares) all.push_back(merged({{0, share > 0 ? bytes : 0}}));
  return all;
}

Division Division::of(const StepList& list, const std::vector<BoundArgument>& arrays,
                      Shares shares) {
  const std::size_t members = shares.size();
  Division division{std::move(shares)};
  const std::vector<std::size_t> groups = list.swap_groups();
  const std::map<std::uint64_t, std::uint64_t> common_blocks = common_blocks_of(list);
  std::vector<std::vector<Intervals>> of_groups(arrays.size());
  const auto extend = [&](std::size_t array, const std::vector<Intervals>& by_member) {
    std::vector<Intervals>& extents = of_groups[groups[array]];
    extents.resize(members);
    std::ranges::transform(extents, by_member, extents.begin(), united);
  };
  const auto bytes_of_array = [&](std::size_t array) {
    return std::get<BoundArray>(arrays[array]).bytes();
  };

  for (const Step& step : list.steps) {
    std::vector<Interval>& rows = division.rows.emplace_back();
    const auto* call = std::get_if<KernelCall>(&step);
    if (call == nullptr) continue;
    rows = rows_of(*call, common_blocks.at(call->rows()), division.shares);
    call->for_each_array([&](const BoundArray& array) {
      std::vector<Intervals> held = division.everywhere(array.bytes());
      if (array.role != Role::reduce || !call->geometry.is_split())
        std::ranges::transform(rows, held.begin(),
                               [&](Interval own) { return call->held_bytes(array, own); });
      extend(array.share.value, held);
    });
  }
  if (list.until) extend(list.until->array, division.everywhere(bytes_of_array(list.until->array)));
  for (std::size_t array = 0; array < arrays.size(); ++array) {
    if (of_groups[groups[array]].empty()) extend(array, division.everywhere(bytes_of_array(array)));
    division.extents.push_back(of_groups[groups[array]]);
  }
  return division;
}

}  // namespace gpuherd
