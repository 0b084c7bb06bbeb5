#include "gpuherd/worker/steps/steps_thread.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "gpuherd/worker/pipeline.hpp"
#include "gpuherd/worker/steps/steps_run.hpp"

namespace gpuherd {
namespace {

using Clock = std::chrono::steady_clock;

// Between two looks at the time, which is also how long a cancel may wait for queued kernels.
constexpr double kLapSeconds = 0.2;
constexpr std::uint64_t kLongestLap = 8192;
// A shorter lap is mostly noise, and a member that has left does not come back.
constexpr double kTellingSeconds = 0.03;
constexpr std::chrono::milliseconds kTimeBetweenReports{100};

// What a member tells the others after a lap.
struct Lap {
  double seconds_per_repeat = 0;
  StepsRun::Times last_repeat;
};

// Takes a member through its repeats in laps. After each, the team compares its times.
class Member {
 public:
  Member(StepsTools& tools, const StepsJob& job, const std::atomic<bool>& dropped,
         const ReportTile& report)
      : tools_(tools),
        job_(job),
        dropped_(dropped),
        report_(report),
        memory_(TeamMemory::of(job.list(), job.order.launch.arguments)),
        team_(job.table ? job.table->bytes() : std::span<std::byte>(),
              job.order.team.members.size(), job.order.team.member, dropped) {}

  TileEnded run() {
    TileEnded result{job_.order.tile};
    {
      StepsRun run(tools_, job_, &StepsJob::Kernels::used, team_, first_shares());
      for (std::uint64_t length = 1; !run.is_over() && !has_left();) length = run_lap(run, length);
      result.rows_done = rows_done_;
      if (has_left()) return result;
      run.arrays().check_guards();
      run.arrays().save();
      if (team_.leads()) {
        result.summary = run.summary();
        result.warnings = run.warnings();
      }
    }
    // All have saved then, and none still reads another's outbox.
    team_.meet();
    if (job_.order.launch.verify && team_.leads()) verify();
    return result;
  }

 private:
  [[nodiscard]] bool has_left() const {
    return std::ranges::count(team_.members(), team_.me()) == 0;
  }

  [[nodiscard]] Shares most_shares(const TeamMemory& memory) const {
    Shares most;
    for (const TeamMember& member : job_.order.team.members)
      most.push_back(memory.share_within(member.room));
    return most;
  }

  [[nodiscard]] Shares first_shares() const {
    std::vector<double> speeds;
    speeds.reserve(team_.size());
    for (const TeamMember& member : job_.order.team.members)
      speeds.push_back(static_cast<double>(member.speed));
    const std::optional<Shares> shares = divide(speeds, most_shares(memory_));
    if (!shares) fail("the arrays do not fit into the memory that was booked for them");
    return *shares;
  }

  // From 0 to 1, after rounding to whole blocks.
  [[nodiscard]] double part_of_rows(const Division& division, std::size_t member) const {
    const KernelCall& widest = job_.list().widest_call();
    const auto step = std::ranges::find(job_.list().steps, &widest, [](const Step& each) {
      return std::get_if<KernelCall>(&each);
    });
    return static_cast<double>(division.rows[step - job_.list().steps.begin()][member].size()) /
           static_cast<double>(widest.rows());
  }

  // Returns the length of the next.
  std::uint64_t run_lap(StepsRun& run, std::uint64_t length) {
    const std::uint64_t first = run.summary().repeats;
    const Clock::time_point start = Clock::now();
    Lap lap;
    for (std::uint64_t i = 1; i <= length && !run.is_over(); ++i)
      run.repeat(i == length ? &lap.last_repeat : nullptr);
    run.finish();
    const std::uint64_t repeats = run.summary().repeats - first;
    const std::chrono::duration<double> taken = Clock::now() - start;
    lap.seconds_per_repeat =
        (taken.count() - run.take_probing_seconds()) / static_cast<double>(repeats);
    note_progress(run.division(), repeats);

    const std::uint64_t growth = team_.is_alone() ? 8 : 2;
    const std::vector<Lap> laps = gather(lap);
    // The first repeat pays for whatever a driver does lazily.
    const bool is_telling =
        first > 0 && laps[0].seconds_per_repeat * static_cast<double>(repeats) >= kTellingSeconds;
    // A team that shrank to one would have nothing to verify.
    if (is_telling && !team_.is_alone() && !run.is_over() && !job_.order.launch.verify)
      consider_division(run, laps);
    const double fitting =
        std::min(kLapSeconds / laps[0].seconds_per_repeat, static_cast<double>(kLongestLap));
    return std::clamp<std::uint64_t>(static_cast<std::uint64_t>(fitting), 1,
                                     first == 0 && !team_.is_alone() ? 1 : growth * length);
  }

  std::vector<Lap> gather(const Lap& own) {
    std::string bytes(sizeof own, '\0');
    std::memcpy(bytes.data(), &own, sizeof own);
    std::vector<Lap> laps;
    for (const std::string& other : team_.gather(bytes))
      std::memcpy(static_cast<void*>(&laps.emplace_back()), other.data(), sizeof own);
    return laps;
  }

  void consider_division(StepsRun& run, const std::vector<Lap>& laps) {
    Timing timing{std::vector(team_.size(), std::numeric_limits<double>::infinity())};
    double longest = 0;
    for (std::size_t i = 0; i < laps.size(); ++i) {
      const std::size_t member = team_.members()[i];
      const StepsRun::Times& times = laps[i].last_repeat;
      const double part = part_of_rows(run.division(), member);
      if (part > 0) timing.alone[member] = std::max(times.split, 1e-9) / part;
      longest = std::max(longest, times.split);
    }
    timing.exchange =
        std::max(0.0, laps[0].seconds_per_repeat - longest - laps[0].last_repeat.unsplit);
    // One lap may have been disturbed, so the better of two counts.
    const std::optional<Timing> earlier = std::exchange(last_timing_, timing);
    if (!earlier) return;
    std::ranges::transform(timing.alone, earlier->alone, timing.alone.begin(), std::ranges::min);
    timing.exchange = std::min(timing.exchange, earlier->exchange);

    const TeamMemory moving{memory_.everything + memory_.largest, memory_.fixed,
                            memory_.divided + memory_.largest};
    const std::optional<Shares> better =
        better_division(run.division().shares, timing, most_shares(moving),
                        job_.list().repeat - run.summary().repeats, memory_.divided);
    if (!better) return;
    run.divide_again(*better);
    last_timing_.reset();
  }

  void note_progress(const Division& division, std::uint64_t repeats) {
    const std::uint64_t rows = job_.order.launch.rows_of_work() / job_.list().repeat;
    rows_done_ +=
        repeats * std::llround(part_of_rows(division, team_.me()) * static_cast<double>(rows));
    if (Clock::now() < reported_at_ + kTimeBetweenReports) return;
    reported_at_ = Clock::now();
    report_({.tile = job_.order.tile,
             .outcome = TileOutcome::under_way,
             .rows_done = std::exchange(rows_done_, 0)});
  }

  void verify() {
    Team alone({}, 1, 0, dropped_);
    StepsRun run(tools_, job_, &StepsJob::Kernels::unsplit, alone, {1});
    while (!run.is_over()) {
      run.repeat(nullptr);
      run.finish();
    }
    run.arrays().verify();
  }

  StepsTools& tools_;
  const StepsJob& job_;
  const std::atomic<bool>& dropped_;
  const ReportTile& report_;
  TeamMemory memory_;
  Team team_;
  std::optional<Timing> last_timing_;
  std::uint64_t rows_done_ = 0;  // since the last report
  Clock::time_point reported_at_ = Clock::now();
};

}  // namespace

StepsThread::StepsThread(Backend& backend, const DeviceView& device, ReportTile report)
    : tools_{backend, Mover(backend), Mover(backend)}, report_(std::move(report)) {
  while (tools_.loaders.size() < (backend.has_flat_memory() ? lanes_for(device) : 1))
    tools_.loaders.emplace_back(backend);
}

void StepsThread::start(StepsJob job) {
  if (thread_.joinable()) thread_.join();
  job_ = job.order.job;
  dropped_ = false;
  thread_ = std::jthread([this, job = std::move(job)] {
    TileEnded result{job.order.tile};
    try {
      result = Member(tools_, job, dropped_, report_).run();
    } catch (const StepsDropped&) {
      result.outcome = TileOutcome::dropped;
    } catch (const std::exception&) {
      result = failure_of(job.order.tile, std::current_exception());
    }
    report_(result);
  });
}

void StepsThread::drop(WorkId job) {
  if (job == job_) dropped_ = true;
}

}  // namespace gpuherd
