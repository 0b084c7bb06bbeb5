#include "gpuherd/agent/kernel/tiles/kernel_queue.hpp"

#include <algorithm>
#include <ranges>

#include "gpuherd/agent/kernel/tiles/tile_sizing.hpp"

namespace gpuherd {

// Small jobs keep their order, since nothing is gained by sorting them.
KernelQueue::SizeKey KernelQueue::size_key(const Entry& entry) {
  return {-std::int64_t{entry.rank.priority}, std::max(entry.bytes, kMaxSmallBuiltInBytes),
          entry.rank.arrival};
}

std::vector<KernelQueue::Line>::iterator KernelQueue::line_of(const Entry& entry) {
  return std::ranges::find_if(lines_, [&](const Line& line) {
    return line.devices == entry.devices && line.begun == entry.begun &&
           line.caller == entry.caller;
  });
}

void KernelQueue::insert(const Entry& entry) {
  auto line = line_of(entry);
  if (line == lines_.end()) line = lines_.insert(line, {entry.devices, entry.begun, entry.caller});
  line->by_age.emplace_hint(line->by_age.end(), entry.rank, std::pair{entry.job, entry.bytes});
  line->by_size.emplace_hint(line->by_size.end(), size_key(entry), entry.job);
  ++size_;
}

void KernelQueue::erase(const Entry& entry) {
  // The head is found without a search, which keeps a decision's cost flat.
  const auto remove = [](auto& jobs, const auto& key) {
    jobs.erase(jobs.begin()->first == key ? jobs.begin() : jobs.find(key));
  };
  const auto line = line_of(entry);
  remove(line->by_age, entry.rank);
  remove(line->by_size, size_key(entry));
  if (line->by_age.empty()) lines_.erase(line);
  --size_;
}

void KernelQueue::list_heads(std::vector<Entry>& heads,
                             const std::function<bool(const Entry&)>& is_shut_out) const {
  heads.clear();
  for (const Line& line : lines_) {
    if (smallest_first_) {
      const auto& [key, job] = *line.by_size.begin();
      const auto [urgency, bytes, arrival] = key;
      heads.push_back({job,
                       {static_cast<std::int32_t>(-urgency), arrival},
                       bytes,
                       line.devices,
                       line.begun,
                       line.caller});
      if (!is_shut_out(heads.back())) continue;
      heads.pop_back();
    }
    heads.push_back(line.oldest());
  }
  std::ranges::sort(heads, [&](const Entry& a, const Entry& b) {
    return smallest_first_ ? size_key(a) < size_key(b) : a.rank < b.rank;
  });
}

void KernelQueue::list_first(std::size_t most, std::map<Rank, WorkId>& jobs) const {
  for (const Line& line : lines_) {
    for (const auto& [rank, job] :
         std::views::take(line.by_age, line.begun ? 0 : static_cast<std::ptrdiff_t>(most)))
      jobs.emplace(rank, job.first);
  }
}

void KernelQueue::charge(Seconds work) {
  turn_ += work;
  if (turn_ < kTileTime / 2) return;
  turn_ = {};
  smallest_first_ = !smallest_first_;
}

}  // namespace gpuherd
