#include "gpuherd/client/overlaps.hpp"

#include <set>

#include "support/property.hpp"

namespace gpuherd {
namespace {

BoundArray any_array() {
  BoundArray array{static_cast<Role>(any_between(0, 4)), BoundArray::Storage::buffer};
  array.share = {any_between<std::uint64_t>(1, 2)};
  array.to_share = {any_between<std::uint64_t>(1, 2)};
  array.offset = 4 * any_between<std::uint64_t>(0, 12);
  array.to_offset = 4 * any_between<std::uint64_t>(0, 12);
  array.rows = any_between<std::uint64_t>(1, 4);
  return array;
}

bool writes_what_it_uses(const KernelCall& writer, const KernelCall& user) {
  bool found = false;
  writer.for_each_array([&](const BoundArray& written) {
    user.for_each_array([&](const BoundArray& used) {
      found |= is_written(written.role) && (written.as_written().overlaps(used) ||
                                            written.as_written().overlaps(used.as_written()));
    });
  });
  return found;
}

TEST(Overlaps, AJobWaitsForAllThatClashWithItAndNamesNoOthers) {
  expect_property([] {
    std::map<Ticket, KernelCall> under_way;
    std::map<Ticket, std::set<Ticket>> awaited;  // directly or not
    Overlaps overlaps([&](Ticket ticket) { return under_way.contains(ticket); });
    for (Ticket ticket{1}; ticket.value < 60; ++ticket) {
      overlaps.note_oldest_under_way(under_way.empty() ? ticket : under_way.begin()->first);
      const KernelCall call{"", {any_array(), any_array()}};
      const auto clashes = [&](const KernelCall& other) {
        return writes_what_it_uses(call, other) || writes_what_it_uses(other, call);
      };
      for (const Predecessor& earlier : overlaps.add(call, ticket)) {
        RC_ASSERT(clashes(under_way.at(earlier.ticket)));
        awaited[ticket].insert(earlier.ticket);
        awaited[ticket].merge(std::set(awaited[earlier.ticket]));
      }
      for (const auto& [earlier, other] : under_way)
        RC_ASSERT(!clashes(other) || awaited[ticket].contains(earlier));
      under_way[ticket] = call;

      const Ticket next{any_between<std::uint64_t>(1, ticket.value)};
      if (std::ranges::none_of(awaited[next],
                               [&](Ticket each) { return under_way.contains(each); }))
        under_way.erase(next);
    }
  });
}

}  // namespace
}  // namespace gpuherd
