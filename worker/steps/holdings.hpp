// Which members of a team have the current value of which bytes. Each of them keeps the same
// account, so all know what must move without asking.
#pragma once

#include <bitset>
#include <vector>

#include "gpuherd/common/jobs/kernel_call.hpp"
#include "gpuherd/common/limits.hpp"

namespace gpuherd {

using MemberSet = std::bitset<kMaxTeam>;

struct Transfer {
  std::size_t array = 0;
  Interval bytes;
  std::size_t from = 0;
  MemberSet to;
};

// Of one array.
class Holdings {
 public:
  // Each member has that interval, and nothing else. Together they must cover the array.
  void reset(const std::vector<Interval>& by_member);
  // Adds what gives each member that interval, and takes it as done.
  void bring(const std::vector<Interval>& by_member, std::size_t array,
             std::vector<Transfer>& transfers);
  // A part of what the member has. The parts of all members cover the array once.
  [[nodiscard]] std::vector<Interval> parts_of(std::size_t member) const;

 private:
  struct Segment {
    Interval bytes;
    MemberSet holders;

    [[nodiscard]] std::size_t first_holder() const;
  };

  void cut_at_ends_of(const std::vector<Interval>& by_member);

  std::vector<Segment> segments_;
};

}  // namespace gpuherd
