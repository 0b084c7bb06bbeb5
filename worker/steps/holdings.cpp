#include "gpuherd/worker/steps/holdings.hpp"

#include <bit>
#include <utility>

namespace gpuherd {
namespace {

MemberSet those_with(const std::vector<Interval>& by_member, Interval bytes) {
  MemberSet members;
  for (std::size_t member = 0; member < by_member.size(); ++member)
    members[member] = !by_member[member].within(bytes).empty();
  return members;
}

}  // namespace

std::size_t Holdings::Segment::first_holder() const {
  return std::countr_zero(holders.to_ullong());
}

void Holdings::cut_at_ends_of(const std::vector<Interval>& by_member) {
  for (const Interval& interval : by_member) {
    for (const std::uint64_t place : {interval.begin, interval.end}) {
      const auto segment = std::ranges::upper_bound(
          segments_, place, {}, [](const Segment& each) { return each.bytes.end; });
      if (segment == segments_.end() || segment->bytes.begin == place) continue;
      const Segment before{{std::exchange(segment->bytes.begin, place), place}, segment->holders};
      segments_.insert(segment, before);
    }
  }
}

void Holdings::reset(const std::vector<Interval>& by_member) {
  Interval all;
  for (const Interval& interval : by_member) all = all.joined_with(interval);
  segments_.assign(all.empty() ? 0 : 1, {all});
  cut_at_ends_of(by_member);
  for (Segment& segment : segments_) segment.holders = those_with(by_member, segment.bytes);
}

void Holdings::bring(const std::vector<Interval>& by_member, std::size_t array,
                     std::vector<Transfer>& transfers) {
  cut_at_ends_of(by_member);
  for (Segment& segment : segments_) {
    const MemberSet lacking = those_with(by_member, segment.bytes) & ~segment.holders;
    if (lacking.none()) continue;
    transfers.push_back({array, segment.bytes, segment.first_holder(), lacking});
    segment.holders |= lacking;
  }
}

std::vector<Interval> Holdings::parts_of(std::size_t member) const {
  std::vector<Interval> parts;
  for (const Segment& segment : segments_) {
    if (segment.first_holder() == member) parts.push_back(segment.bytes);
  }
  return parts;
}

}  // namespace gpuherd
