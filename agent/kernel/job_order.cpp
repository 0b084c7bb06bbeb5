#include "gpuherd/agent/kernel/job_order.hpp"

#include "gpuherd/common/limits.hpp"

namespace gpuherd {

void JobOrder::add(Ticket job, std::span<const Predecessor> after, const IsUnderWay& is_under_way) {
  Waiting waiting;
  for (const auto& [earlier, feeds] : after) {
    if (earlier < job && is_under_way(earlier)) {
      followers_[earlier].push_back({job, feeds});
      ++waiting.awaited;
    } else if (feeds && failed_.contains(earlier)) {
      waiting.lacks_input = true;
    }
  }
  if (waiting.awaited == 0) return turns_.push_back({job, waiting.lacks_input});
  waiting_[job] = waiting;
}

void JobOrder::on_ended(Ticket job, bool succeeded) {
  if (!succeeded) failed_.insert(job);
  if (failed_.size() > 2 * kMaxBufferJobsPerClient) failed_.erase(failed_.begin());
  const auto followers = followers_.extract(job);
  if (!followers) return;
  for (const auto& [follower, is_fed] : followers.mapped()) {
    Waiting& waiting = waiting_.at(follower);
    waiting.lacks_input |= is_fed && !succeeded;
    if (--waiting.awaited > 0) continue;
    turns_.push_back({follower, waiting.lacks_input});
    waiting_.erase(follower);
  }
}

void JobOrder::on_ring_closed(const IsUnderWay& is_under_way) {
  std::set<Ticket> done;
  for (const auto& [job, followers] : followers_) {
    if (!is_under_way(job)) done.insert(job);
  }
  for (const Ticket job : done) on_ended(job, true);
}

std::optional<JobOrder::Turn> JobOrder::take_turn() {
  if (turns_.empty()) return std::nullopt;
  const Turn turn = turns_.front();
  turns_.pop_front();
  return turn;
}

}  // namespace gpuherd
