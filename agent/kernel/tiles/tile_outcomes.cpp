#include "gpuherd/agent/kernel/tiles/tile_outcomes.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "gpuherd/common/text/units.hpp"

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

void TileOutcomes::on_tile_ended(DeviceIndex device, const TileEnded& report, Time now) {
  // Such a worker's tiles go elsewhere only once it is dead, and can no longer write.
  if (report.outcome == TileOutcome::fault || report.outcome == TileOutcome::device_error) {
    crew_.workers[device].kill(
        {report.outcome == TileOutcome::fault ? Cause::crashed : Cause::device_failed,
         report.message, report.names_cause},
        crew_.orders);
    return;
  }
  if (report.outcome == TileOutcome::under_way) {
    const WorkerTrack& worker = crew_.workers[device];
    if (worker.is_in_team() && worker.tiles().back().tile == report.tile)
      add_share(jobs_.at(worker.tiles().back().job).shares, device, report.rows_done);
    return;
  }
  if (const auto& lease = crew_.workers[device].lease(); lease && lease->id == report.tile)
    return crew_.workers[device].on_lease_ended(now);
  const Time began = crew_.workers[device].front_since();
  const std::optional<SentTile> sent = crew_.workers[device].finish(report.tile, now);
  if (!sent) return;

  jobs_.start_clock(device, now);
  if (sent->abandoned) return;
  if (report.outcome == TileOutcome::done) {
    crew_.workers[device].note_success(*sent, report.block);
    if (sent->is_warm_up()) return;
    jobs_.at(sent->job).warnings.insert(report.warnings.begin(), report.warnings.end());
    if (jobs_.at(sent->job).request.could_be_split && (!sent->team || sent->team->size() == 1))
      hint_at_split(jobs_.at(sent->job), began, now);
    if (sent->team) {
      add_share(jobs_.at(sent->job).shares, device, report.rows_done);
    } else if (!sent->piece.is_closing) {
      crew_.rates.record(sent->profile, device, sent->piece.count, report.busy);
      on_piece_done(device, *sent, now);
    }
  } else if (report.outcome == TileOutcome::job_error) {
    jobs_.stop(sent->job, JobState::failed, report.message, now);
  }
  if (sent->is_warm_up()) return;
  KernelJob& job = jobs_.at(sent->job);
  if (report.outcome == TileOutcome::dropped) on_piece_lost(job, *sent, sent->piece, now);
  --job.tiles_out;
  jobs_.settle(job);
}

void TileOutcomes::on_piece_lost(KernelJob& job, const SentTile& sent, const Piece& piece,
                                 Time now) {
  // A team starts again as a whole, so only its first loss counts.
  if (sent.team && !job.lost.empty()) return;
  job.lost.push_back(piece);
  if (!sent.team) return;
  for (WorkerTrack& worker : crew_.workers) worker.drop(job.id, false, now, crew_.orders);
}

void TileOutcomes::on_piece_done(DeviceIndex device, const SentTile& sent, Time now) {
  KernelJob& job = jobs_.at(sent.job);
  add_share(job.shares, device, sent.piece.count);
  if (job.request.lessee != 0 && sent.piece.count == job.request.rows)
    leases_.offer_lease(job, device, now);
  // The rows have proved harmless, so the fault was that of the device where they were lost.
  if (const auto culprit = sent.piece.died_on; culprit && *culprit != device) {
    crew_.workers[*culprit].blame({sent.piece.crashes > 0 ? Cause::crashed : Cause::killed,
                                   "its worker died on a tile that another device then finished"},
                                  now, crew_.orders);
  }
}

// Only for a device that was idle for most of that time.
void TileOutcomes::hint_at_split(KernelJob& job, Time began, Time now) {
  if (now - began < kWorthSplitting) return;
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    const WorkerTrack& worker = crew_.workers[device];
    if (!job.request.devices[device] || !worker.is_idle() ||
        crew_.node.booking(device).jobs() > 0 || worker.front_since() > began + ((now - began) / 2))
      continue;
    job.warnings.insert(
        R"(it ran whole on one device, while others were idle. If each block keeps to its own )"
        R"(rows, ask for "split": true, and try that once with "verify": true. "split": false )"
        R"(turns this hint off)");
  }
}

void TileOutcomes::on_worker_exited(DeviceIndex device, WorkerExit exit, Time now) {
  const bool was_leased = crew_.workers[device].lease().has_value();
  const std::deque<SentTile> tiles = crew_.workers[device].on_exited(exit, now);
  const bool ran_no_job = !was_leased && std::ranges::all_of(tiles, [](const SentTile& sent) {
    return sent.is_warm_up() && sent.built_in;
  });
  if (exit.cause == Cause::device_failed || (exit.cause != Cause::planned && ran_no_job)) {
    crew_.workers[device].blame(exit, now, crew_.orders);
  }
  for (const SentTile& sent : tiles)
    recover(sent, device, exit, tiles.size() == 1 && !was_leased, now);
}

void TileOutcomes::recover(const SentTile& sent, DeviceIndex device, const WorkerExit& exit,
                           bool was_alone, Time now) {
  KernelJob* job = jobs_.find(sent.job);
  if (job == nullptr || sent.abandoned) return;
  const bool crashed = exit.cause == Cause::crashed;
  const bool suspected = crashed || exit.cause == Cause::killed;
  if (sent.is_warm_up()) {
    if (suspected && was_alone && !sent.built_in && count_death(job->loading, crashed)) {
      jobs_.stop(
          job->id, JobState::failed,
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
      jobs_.stop(
          job->id, JobState::failed,
          fmt::format(
              "{} ({}{} tries, the last on {}){}", exit.what,
              sent.team
                  ? ""
                  : fmt::format("rows {} to {}; ", piece.first, piece.first + piece.count - 1),
              piece.deaths, crew_.device(device).id,
              crashed && job->request.is_cut && !piece.is_closing && !exit.names_cause ? kHintAtHalo
                                                                                       : ""),
          now);
    }
  }
  on_piece_lost(*job, sent, piece, now);
  --job->tiles_out;
  jobs_.settle(*job);
}

}  // namespace gpuherd
