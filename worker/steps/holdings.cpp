#include "gpuherd/worker/steps/holdings.hpp"

#include <map>

namespace gpuherd {

void Holdings::bring(const std::vector<Intervals>& by_member, std::size_t array,
                     std::vector<Transfer>& transfers) {
  // What several members lack is sent once.
  std::map<std::pair<std::size_t, Interval>, MemberSet> receivers;
  for (std::size_t to = 0; to < held_.size(); ++to) {
    Intervals lacking = without(by_member[to], held_[to]);
    for (std::size_t from = 0; from < held_.size() && !lacking.empty(); ++from) {
      for (const Interval& bytes : within(lacking, held_[from])) receivers[{from, bytes}].set(to);
      lacking = without(lacking, held_[from]);
    }
  }
  for (const auto& [sent, to] : receivers)
    transfers.push_back({array, sent.second, sent.first, to});
  std::ranges::transform(held_, by_member, held_.begin(), united);
}

Intervals Holdings::parts_of(std::size_t member) const {
  Intervals parts = held_[member];
  for (std::size_t earlier = 0; earlier < member; ++earlier) parts = without(parts, held_[earlier]);
  return parts;
}

}  // namespace gpuherd
