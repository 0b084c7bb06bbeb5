#include "gpuherd/client/overlaps.hpp"

#include <algorithm>

#include "gpuherd/common/limits.hpp"

namespace gpuherd {
namespace {

// So that a program which goes round the same slices finds their entries again.
constexpr std::size_t kUsesToKeep = 2 * kMaxBufferJobsPerClient;

}  // namespace

// Most programs write one slice after another.
Overlaps::Writes::ByEnd::const_iterator Overlaps::Writes::first_to_end_after(
    std::uint64_t position) const {
  if (last_added_ != latest_.end() && last_added_->first == position) return std::next(last_added_);
  return latest_.upper_bound(position);
}

void Overlaps::Writes::find(Interval bytes, const Jobs& jobs,
                            std::vector<Predecessor>& found) const {
  for (auto next = first_to_end_after(bytes.begin);
       next != latest_.end() && next->second.bytes.begin < bytes.end; ++next) {
    if (jobs.is_under_way(next->second.job)) found.push_back({next->second.job, true});
  }
}

void Overlaps::Writes::add(const Use& use, const Jobs& jobs, std::vector<Predecessor>& found) {
  if (latest_.size() >= prune_at_) {
    std::erase_if(latest_, [&](const auto& entry) { return !jobs.is_under_way(entry.second.job); });
    last_added_ = latest_.end();
    prune_at_ = (2 * latest_.size()) + kUsesToKeep;
  }
  const auto first = first_to_end_after(use.bytes.begin);
  auto next = latest_.erase(first, first);  // which only makes it mutable
  while (next != latest_.end() && next->second.bytes.begin < use.bytes.end) {
    Use& earlier = next->second;
    if (jobs.is_under_way(earlier.job)) found.push_back({earlier.job, false});
    if (earlier.bytes == use.bytes) {
      earlier.job = use.job;
      last_added_ = next;
      return;
    }
    if (earlier.bytes.begin < use.bytes.begin)
      latest_.emplace_hint(next, use.bytes.begin,
                           Use{{earlier.bytes.begin, use.bytes.begin}, earlier.job});
    if (earlier.bytes.end > use.bytes.end) {
      earlier.bytes.begin = use.bytes.end;
    } else {
      next = latest_.erase(next);
    }
  }
  last_added_ = latest_.emplace_hint(next, use.bytes.end, use);
}

void Overlaps::Reads::take(Interval bytes, const Jobs& jobs, std::vector<Predecessor>& found) {
  if (bytes.within(hull_).empty()) return;
  hull_ = {};
  std::erase_if(all_, [&](const Use& read) {
    if (!jobs.is_under_way(read.job)) return true;
    if (!read.bytes.within(bytes).empty()) found.push_back({read.job, false});
    if (read.bytes.within(bytes) == read.bytes) return true;
    hull_ = hull_.joined_with(read.bytes);
    return false;
  });
}

void Overlaps::Reads::add(const Use& use, const Jobs& jobs) {
  while (!all_.empty() && all_.front().job < jobs.oldest) all_.pop_front();
  if (all_.size() >= prune_at_) {
    std::erase_if(all_, [&](const Use& read) { return !jobs.is_under_way(read.job); });
    prune_at_ = (2 * all_.size()) + kUsesToKeep;
  }
  all_.push_back(use);
  hull_ = hull_.joined_with(use.bytes);
}

std::vector<Predecessor> Overlaps::add(const KernelCall& call, Ticket ticket) {
  std::vector<Predecessor> found;
  jobs_.newest = ticket;
  const auto use = [&](ShareId id, Interval bytes, bool writes) {
    if (bytes.empty()) return;
    Buffer& buffer = buffers_[id];
    if (writes) {
      buffer.reads.take(bytes, jobs_, found);
      buffer.writes.add({bytes, ticket}, jobs_, found);
    } else {
      buffer.writes.find(bytes, jobs_, found);
      buffer.reads.add({bytes, ticket}, jobs_);
    }
  };
  call.for_each_array([&](const BoundArray& array) {
    if (array.storage != BoundArray::Storage::buffer) return;
    use(array.share, {array.offset, array.offset + array.bytes()}, !is_read(array.role));
    if (array.role == Role::inout)
      use(array.to_share, {array.to_offset, array.to_offset + array.bytes()}, true);
  });
  std::erase_if(found, [&](const Predecessor& earlier) { return earlier.ticket == ticket; });
  return found;
}

}  // namespace gpuherd
