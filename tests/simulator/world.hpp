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

#include "gpuherd/model/jobs/job_status.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"
#include "simulator/crashes.hpp"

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

// A grant lasts as long as any copy of this.
using GrantHandle = std::shared_ptr<const GrantId>;

struct Process {
  std::vector<DeviceIndex> devices;
  std::uint64_t memory = 0;
  GrantHandle grant;
  std::uint64_t reuse_key = 0;  // unless 0, it may stay warm
  bool told_to_end = false;
  bool is_away = false;    // from its cards
  std::uint32_t move = 0;  // the latest that it was told to make
  // No later move may bring it back, since its user has suspended it.
  std::uint32_t held_after_move = UINT32_MAX;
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
  World(std::uint32_t seed, CrashCounts& all) : counts(all), random_(seed) {}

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
  // Returns how it has ended.
  JobState end_process(JobId id);
  void reboot();
  void require_room(const Process& process, std::string_view name) const;
  [[nodiscard]] bool is_held_alone(DeviceIndex device) const;

  CrashCounts& counts;
  Time now{};
  std::deque<TrueJob> jobs;
  std::map<JobId, TrueJob*> by_id;
  std::map<JobId, Process> processes;
  std::map<AllocationId, Process> warm;  // they end with their dispatcher
  std::map<GrantId, Process> rivals;     // of another user
  std::map<JobId, JobStatus> last_seen;
  int boots = 0;
  bool is_calm = false;              // nothing goes wrong any more
  std::function<void()> tempt_fate;  // may fill the disk, or throw a Crash

 private:
  // The memory that each process on that device has booked.
  [[nodiscard]] std::vector<std::uint64_t> bookings(DeviceIndex device) const;

  std::mt19937 random_;
};

}  // namespace gpuherd::simulation
