#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <tuple>
#include <vector>

#include "gpuherd/agent/kernel/tiles/kernel_task.hpp"

namespace gpuherd {

// Kernel jobs with rows to hand out. Within a priority, the smallest job and the oldest take turns:
// a small job does not wait for a long one, a long one is not starved, and few are under way at
// once. Jobs with the same devices form a line, and only the heads of lines are ever looked at.
class KernelQueue {
 public:
  struct Entry {
    WorkId job;
    Rank rank;
    std::uint64_t bytes = 0;
    DeviceSet devices;
    bool begun = false;
    AllocationId caller;
  };

  void insert(const Entry& entry);
  void erase(const Entry& entry);
  [[nodiscard]] std::size_t size() const { return size_; }

  // The next job of each line, in the order in which they are to be served.
  // The oldest stands in for a smallest that `is_shut_out`, since a team may be waiting for it.
  void list_heads(std::vector<Entry>& heads,
                  const std::function<bool(const Entry&)>& is_shut_out) const;
  // Adds the first `most` of each line whose jobs have not begun.
  void list_first(std::size_t most, std::map<Rank, WorkId>& jobs) const;

  // Counts work that was handed out toward the current turn.
  void charge(Seconds work);

  // Calls `visit` with the oldest job of each line.
  template <class Visit>
  void for_each_line(Visit visit) const {
    for (const Line& line : lines_) visit(line.oldest());
  }

 private:
  using SizeKey = std::tuple<std::int64_t, std::uint64_t, std::uint64_t>;

  struct Line {
    DeviceSet devices;
    bool begun = false;
    AllocationId caller;
    std::map<Rank, std::pair<WorkId, std::uint64_t>> by_age;
    std::map<SizeKey, WorkId> by_size;

    [[nodiscard]] Entry oldest() const {
      const auto& [rank, job] = *by_age.begin();
      return {job.first, rank, job.second, devices, begun, caller};
    }
  };

  static SizeKey size_key(const Entry& entry);
  std::vector<Line>::iterator line_of(const Entry& entry);

  std::vector<Line> lines_;
  std::size_t size_ = 0;
  bool smallest_first_ = true;
  Seconds turn_{};
};

}  // namespace gpuherd
