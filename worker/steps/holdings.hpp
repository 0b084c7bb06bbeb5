// Which members of a team have the current value of which bytes. Each of them keeps the same
// account, so all know what must move without asking.
#pragma once

#include <bitset>
#include <vector>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/model/jobs/kernel_call.hpp"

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
  // Each member has those bytes, and no others. Together they must cover the array.
  void reset(std::vector<Intervals> by_member) { held_ = std::move(by_member); }
  // Adds what gives each member those bytes, and takes it as done. Call it once for each exchange,
  // since nobody can pass on what is still on its way.
  void bring(const std::vector<Intervals>& by_member, std::size_t array,
             std::vector<Transfer>& transfers);
  // A part of what the member has. The parts of all members cover the array once.
  [[nodiscard]] Intervals parts_of(std::size_t member) const;

 private:
  std::vector<Intervals> held_;
};

}  // namespace gpuherd
