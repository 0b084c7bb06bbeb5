// What is true outside a simulated dispatcher, and so survives its crashes: the processes on the
// machine, the work that was really done, and what clients were told.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <stdexcept>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "gpuherd/dispatcher/executors/executor.hpp"

namespace gpuherd::simulation {

inline constexpr std::size_t kCards = 3;
inline constexpr std::uint32_t kCores = 4;
inline constexpr std::uint64_t kCardMemory = 8 * kGiB;

// Not a std::exception, so that no handler of the dispatcher takes it for an error.
struct Crash {};

template <class... Values>
void require(bool holds, fmt::format_string<Values...> message, Values&&... values) {
  if (!holds) throw std::logic_error(fmt::format(message, std::forward<Values>(values)...));
}

struct Process {
  std::vector<DeviceIndex> devices;
  std::uint64_t memory = 0;
  bool told_to_end = false;
};

// A job as its submitter meant it.
struct TrueJob {
  JobId id;  // 0 until it is known
  std::vector<TrueJob*> after;
  bool refused = false;
  bool work_done = false;
  bool may_be_cleaned = false;
  bool cancel_confirmed = false;
  bool hold_confirmed = false;
  // Of the jobs that have the same first one.
  const TrueJob* sweep = nullptr;
  std::uint32_t max_running = 0;
  std::map<std::uint32_t, std::optional<JobState>> attempts;  // of a command, as keepers note them

  std::int64_t requeued_at = 0;
  std::int64_t end_before_requeue = 0;
  std::int64_t end_undone_by_retry = 0;  // once that is confirmed
};

class World {
 public:
  explicit World(std::uint32_t seed) : random_(seed) {}

  std::uint64_t below(std::uint64_t end) { return random_() % end; }
  bool one_in(std::uint64_t count) { return below(count) == 0; }
  template <class Container>
  auto any_of(Container& all) {
    return std::next(all.begin(), static_cast<std::ptrdiff_t>(below(all.size())));
  }

  // Marks the spec, so that the job can be told whatever id it gets.
  TrueJob& invent(JobSpec& spec);
  TrueJob& recognize(const JobDescription& job);
  void give_id(TrueJob& job, JobId id);

  void begin_work(const TrueJob& job) const;
  void start_process(TrueJob& job, std::uint32_t attempt, Process process);
  // Returns whose it was.
  JobId end_any_process();
  void reboot();
  [[nodiscard]] std::uint64_t booked(DeviceIndex device) const;

  std::deque<TrueJob> jobs;
  std::map<JobId, TrueJob*> by_id;
  std::map<JobId, Process> processes;
  std::map<JobId, JobStatus> last_seen;
  int boots = 0;
  bool is_calm = false;              // nothing goes wrong any more
  std::function<void()> tempt_fate;  // may fill the disk, or throw a Crash

 private:
  std::mt19937 random_;
};

}  // namespace gpuherd::simulation
