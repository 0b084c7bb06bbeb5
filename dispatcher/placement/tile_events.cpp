// TileScheduler: what events do to jobs. tile_handout.cpp has what is decided from the result.
#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "gpuherd/common/text/units.hpp"
#include "gpuherd/dispatcher/placement/tile_scheduler.hpp"

namespace gpuherd {
namespace {

using Cause = WorkerExit::Cause;

constexpr int kMostCrashes = 3;
// Far more, since a kill from outside is seldom the job's doing; but the OOM killer's may be.
constexpr int kMostDeaths = 10;
constexpr const char* kHintAtHalo =
    R"(. A device has only its own rows of an array. If the kernel reads the next ones, give the )"
    R"(array a "halo", and "wrap" if the last is next to the first; if it reads any, pass it as )"
    R"("whole"; if it writes to others, use "split": false)";
constexpr Seconds kWorthSplitting{2};

// Whether that was one too many.
bool count_death(Piece& piece, bool crashed) {
  piece.crashes += crashed ? 1 : 0;
  return ++piece.deaths == kMostDeaths || piece.crashes == kMostCrashes;
}

void add_share(std::vector<RowsOnDevice>& shares, DeviceIndex device, std::uint64_t rows) {
  auto share = std::ranges::lower_bound(shares, device, {}, &RowsOnDevice::device);
  if (share == shares.end() || share->device != device) share = shares.insert(share, {device, 0});
  share->rows += rows;
}

}  // namespace

TileScheduler::TileScheduler(const std::vector<DeviceSpec>& devices, std::size_t most_open,
                             std::vector<DeviceBooking>& bookings, Decisions& decisions)
    : devices_(devices),
      bookings_(bookings),
      decisions_(decisions),
      rates_(devices),
      most_open_(most_open) {
  for (DeviceIndex device = 0; device < devices.size(); ++device) workers_.emplace_back(device);
}

TileScheduler::Job* TileScheduler::find(WorkId id) {
  const auto found = jobs_.find(id);
  return found != jobs_.end() ? &found->second : nullptr;
}

const std::vector<RowsOnDevice>* TileScheduler::shares_of(WorkId id) const {
  const auto found = jobs_.find(id);
  return found != jobs_.end() ? &found->second.shares : nullptr;
}

void TileScheduler::add(WorkId id, Rank rank, const KernelRequest& request) {
  settle(jobs_.emplace(id, Job{id, rank, request, request.is_part_of_running_job}).first->second);
}

void TileScheduler::dequeue(Job& job) {
  if (!std::exchange(job.queued, false)) return;
  if (waiting_teams_.erase(job.rank) == 0) queue_.erase(job.entry());
}

void TileScheduler::settle(Job& job) {
  const std::uint64_t rows = job.request.rows.value_or(0);
  if (job.request.team && job.next_row < rows) job.lost.push_back({0, job.next_row = rows});
  const bool are_rows_done = job.next_row == rows && job.lost.empty() && job.tiles_out == 0;
  if (job.request.needs_closing && rows > 0 && are_rows_done &&
      !std::exchange(job.is_closing, true))
    job.lost.push_back({.count = rows, .is_closing = true});

  const bool rows_left = !job.request.rows || job.next_row < rows || !job.lost.empty();
  if (rows_left && job.outcome == JobState::succeeded && !job.opening) {
    // What is left of a team must end first.
    if ((job.request.team && job.tiles_out > 0) || std::exchange(job.queued, true)) return;
    if (job.request.team) {
      waiting_teams_.emplace(job.rank, job.id);
    } else {
      queue_.insert(job.entry());
    }
    return;
  }
  dequeue(job);
  if (job.opening || job.tiles_out > 0) return;
  if (job.has_files) --open_jobs_;
  if (job.deadline) deadlines_.erase({*job.deadline, job.id});
  decisions_.emplace_back(CloseKernelJob{job.id,
                                         job.outcome,
                                         std::move(job.reason),
                                         std::move(job.shares),
                                         {job.warnings.begin(), job.warnings.end()}});
  jobs_.erase(WorkId(job.id));
}

void TileScheduler::finish_opening(Job& job) {
  std::erase_if(opening_, [&](const KernelQueue::Entry& entry) { return entry.job == job.id; });
  job.opening = false;
  settle(job);
}

void TileScheduler::on_opened(WorkId id, const KernelRequest& request) {
  Job* job = find(id);
  if (job == nullptr || !job->opening) return;
  // Its clock starts again with its first tile.
  if (job->deadline) deadlines_.erase({*std::exchange(job->deadline, std::nullopt), id});
  job->request = request;
  finish_opening(*job);
}

void TileScheduler::forget(WorkId id) {
  if (Job* job = find(id); job != nullptr && job->opening) {
    job->outcome = JobState::failed;
    finish_opening(*job);
  }
  // Or the next attempt would be closed in its place.
  std::erase_if(decisions_, [&](const Decision& decision) {
    const auto* close = std::get_if<CloseKernelJob>(&decision);
    return close != nullptr && close->job == id;
  });
}

void TileScheduler::stop(WorkId id, JobState outcome, std::string reason, Time now) {
  Job* job = find(id);
  if (job == nullptr || job->outcome != JobState::succeeded) return;
  job->outcome = outcome;
  job->reason = std::move(reason);
  // A late tile can only write to a draft that is gone, but a buffer's owner must wait for it.
  for (WorkerTrack& worker : workers_)
    job->tiles_out -= worker.drop(id, job->has_files, now, decisions_);
  job->opening ? finish_opening(*job) : settle(*job);
}

void TileScheduler::on_tile_ended(DeviceIndex device, const TileEnded& report, Time now) {
  // Such a worker's tiles go elsewhere only once it is dead, and can no longer write.
  if (report.outcome == TileOutcome::fault || report.outcome == TileOutcome::device_error) {
    kill_worker(device,
                {report.outcome == TileOutcome::fault ? Cause::crashed : Cause::device_failed,
                 report.message});
    return;
  }
  if (report.outcome == TileOutcome::under_way) {
    const WorkerTrack& worker = workers_[device];
    if (worker.is_in_team() && worker.tiles().back().tile == report.tile)
      add_share(jobs_.at(worker.tiles().back().job).shares, device, report.rows_done);
    return;
  }
  if (const auto& lease = workers_[device].lease(); lease && lease->id == report.tile)
    return workers_[device].on_lease_ended(now);
  const Time began = workers_[device].front_since();
  const std::optional<SentTile> sent = workers_[device].finish(report.tile, now);
  if (!sent) return;
  if (sent->team) bookings_[device].release_team();
  start_clock(device, now);
  if (sent->abandoned) return;
  if (report.outcome == TileOutcome::done) {
    workers_[device].note_success(*sent, report.block);
    if (sent->is_warm_up()) return;
    jobs_.at(sent->job).warnings.insert(report.warnings.begin(), report.warnings.end());
    if (jobs_.at(sent->job).request.could_be_split && (!sent->team || sent->team->size() == 1))
      hint_at_split(jobs_.at(sent->job), began, now);
    if (sent->team) {
      add_share(jobs_.at(sent->job).shares, device, report.rows_done);
    } else if (!sent->piece.is_closing) {
      rates_.record(sent->profile, device, sent->piece.count, report.busy);
      on_piece_done(device, *sent, now);
    }
  } else if (report.outcome == TileOutcome::job_error) {
    stop(sent->job, JobState::failed, report.message, now);
  }
  if (sent->is_warm_up()) return;
  Job& job = jobs_.at(sent->job);
  if (report.outcome == TileOutcome::dropped)
    sent->team ? on_member_lost(job, sent->piece, now) : job.lost.push_back(sent->piece);
  --job.tiles_out;
  settle(job);
}

// A job's time limit runs from when a device first gets to it, not while it waits behind another.
void TileScheduler::start_clock(DeviceIndex device, Time now) {
  const std::deque<SentTile>& tiles = workers_[device].tiles();
  Job* job = tiles.empty() || tiles.front().is_warm_up() || tiles.front().dropped
                 ? nullptr
                 : find(tiles.front().job);
  if (job == nullptr || !job->request.timeout || job->deadline) return;
  deadlines_.emplace(job->deadline.emplace(now + *job->request.timeout), job->id);
}

bool TileScheduler::has_tiles_out() const {
  return std::ranges::any_of(workers_,
                             [](const WorkerTrack& worker) { return !worker.tiles().empty(); });
}

void TileScheduler::on_piece_done(DeviceIndex device, const SentTile& sent, Time now) {
  Job& job = jobs_.at(sent.job);
  add_share(job.shares, device, sent.piece.count);
  if (job.request.lessee != 0 && sent.piece.count == job.request.rows)
    offer_lease(job, device, now);
  // The rows have proved harmless, so the fault was that of the device where they were lost.
  if (const auto culprit = sent.piece.died_on; culprit && *culprit != device) {
    workers_[*culprit].blame({sent.piece.crashes > 0 ? Cause::crashed : Cause::killed,
                              "its worker died on a tile that another device then finished"},
                             now, decisions_);
  }
}

// Only for a device that was idle for most of that time.
void TileScheduler::hint_at_split(Job& job, Time began, Time now) {
  if (now - began < kWorthSplitting) return;
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    const WorkerTrack& worker = workers_[device];
    if (!job.request.devices[device] || !worker.is_idle() || bookings_[device].jobs() > 0 ||
        worker.front_since() > began + ((now - began) / 2))
      continue;
    job.warnings.insert(
        R"(it ran whole on one device, while others were idle. If each block keeps to its own )"
        R"(rows, ask for "split": true, and try that once with "verify": true. "split": false )"
        R"(turns this hint off)");
  }
}

void TileScheduler::on_worker_exited(DeviceIndex device, WorkerExit exit, Time now) {
  const bool was_leased = workers_[device].lease().has_value();
  const std::deque<SentTile> tiles = workers_[device].on_exited(exit, now);
  const bool ran_no_job = !was_leased && std::ranges::all_of(tiles, [](const SentTile& sent) {
    return sent.is_warm_up() && sent.built_in;
  });
  if (exit.cause == Cause::device_failed || (exit.cause != Cause::planned && ran_no_job)) {
    workers_[device].blame(exit, now, decisions_);
  }
  for (const SentTile& sent : tiles)
    recover(sent, device, exit, tiles.size() == 1 && !was_leased, now);
}

void TileScheduler::recover(const SentTile& sent, DeviceIndex device, const WorkerExit& exit,
                            bool was_alone, Time now) {
  if (sent.team) bookings_[device].release_team();
  Job* job = find(sent.job);
  if (job == nullptr || sent.abandoned) return;
  const bool crashed = exit.cause == Cause::crashed;
  const bool suspected = crashed || exit.cause == Cause::killed;
  if (sent.is_warm_up()) {
    if (suspected && was_alone && !sent.built_in && count_death(job->loading, crashed)) {
      stop(job->id, JobState::failed,
           fmt::format("loading the kernel failed {} times: {}", job->loading.deaths, exit.what),
           now);
    }
    return;
  }
  Piece piece = sent.piece;
  piece.suspect = piece.suspect || suspected;
  if (suspected && was_alone) {
    piece.died_on = device;
    if (count_death(piece, crashed)) {
      stop(job->id, JobState::failed,
           fmt::format("{} ({}{} tries, the last on {}){}", exit.what,
                       sent.team ? ""
                                 : fmt::format("rows {} to {}; ", piece.first,
                                               piece.first + piece.count - 1),
                       piece.deaths, devices_[device].id,
                       crashed && job->request.is_cut && !piece.is_closing &&
                               !exit.what.starts_with("the kernel wrote")
                           ? kHintAtHalo
                           : ""),
           now);
    }
  }
  sent.team ? on_member_lost(*job, piece, now) : job->lost.push_back(piece);
  --job->tiles_out;
  settle(*job);
}

void TileScheduler::act_on_deadlines(Time now) {
  while (!opening_.empty() && opening_.front().overdue_at <= now) {
    Job& job = jobs_.at(opening_.front().job);
    if (job.request.timeout)
      deadlines_.emplace(job.deadline.emplace(now + *job.request.timeout), job.id);
    opening_.erase(opening_.begin());
  }
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const WorkId id = deadlines_.extract(deadlines_.begin()).value().second;
    const Seconds limit = jobs_.at(id).request.timeout.value_or(Seconds{});
    stop(id, JobState::failed, "timed out after " + format_duration(limit), now);
  }
  for (WorkerTrack& worker : workers_) worker.act_on_deadlines(now, decisions_);
}

std::optional<Time> TileScheduler::next_deadline() const {
  std::optional<Time> next = next_overtaking_;
  const auto keep_sooner = [&](Time time) { next = std::min(time, next.value_or(time)); };
  if (!deadlines_.empty()) keep_sooner(deadlines_.begin()->first);
  if (!opening_.empty()) keep_sooner(opening_.front().overdue_at);
  for (const WorkerTrack& worker : workers_) {
    if (const auto own = worker.next_deadline()) keep_sooner(*own);
  }
  return next;
}

}  // namespace gpuherd
