#include "gpuherd/dispatcher/scheduler/worker_track.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "gpuherd/dispatcher/scheduler/tile_sizing.hpp"

namespace gpuherd {
namespace {

// One runs, and one waits so that the device does not.
constexpr std::size_t kMostParts = 2;
constexpr std::size_t kMostFlights = 256;
constexpr std::size_t kMostWarmKernels = 1024;
constexpr Seconds kDropGrace{2};
constexpr Seconds kShortestLook{0.001};
constexpr int kFailuresToSetAside = 3;
constexpr Seconds kFirstRest{2};
constexpr Seconds kLongestRest{300};
// A worker that has lived this long shows that its device's failures are over.
constexpr Seconds kHealthyLife{60};

}  // namespace

bool WorkerTrack::must_run_alone() const {
  return !flights_.empty() && (on_probation_ || flights_.back().piece.suspect || is_warming_up());
}

bool WorkerTrack::has_room_for_part() const {
  return is_up() && !must_run_alone() && flights_.size() < kMostParts;
}

bool WorkerTrack::has_room_for_small_job() const {
  return is_up() && !must_run_alone() &&
         (flights_.size() <= kMostParts ||
          (flights_.size() < kMostFlights && queued_work_ < kTileTime));
}

Seconds WorkerTrack::backlog(Time now) const {
  if (flights_.empty()) return {};
  // A tile that is overdue is taken to need as long again.
  const Seconds front = flights_.front().estimate;
  return queued_work_ - front + std::chrono::abs(front - (now - front_since_));
}

void WorkerTrack::send(const Flight& flight, Time now, Decisions& decisions) {
  if (flights_.empty()) front_since_ = now;
  flights_.push_back(flight);
  queued_work_ += flight.estimate;
  has_context_ = true;
  look_again_at_ = now + kShortestLook;
  decisions.emplace_back(
      SendTile{device_, flight.tile, flight.job, flight.piece.first, flight.piece.count});
}

std::optional<Flight> WorkerTrack::land(TileId tile, Time now) {
  const auto found = std::ranges::find(flights_, tile, &Flight::tile);
  if (!is_up() || found == flights_.end()) return std::nullopt;
  const Flight flight = *found;
  if (found == flights_.begin()) front_since_ = now;
  flights_.erase(found);
  queued_work_ = flights_.empty() ? Seconds{} : queued_work_ - flight.estimate;
  if (flight.dropped && std::ranges::none_of(flights_, &Flight::dropped)) drop_deadline_.reset();
  return flight;
}

void WorkerTrack::note_success(const Flight& flight, std::uint64_t block) {
  if (flight.is_warm_up()) {
    if (warm_.size() == kMostWarmKernels) warm_.clear();
    warm_[flight.kernel] = std::max<std::uint64_t>(block, 1);
  } else {
    on_probation_ = false;
    failures_ = 0;
  }
}

void WorkerTrack::drop(JobId job, Time now, Decisions& decisions) {
  bool holds_job = false;
  for (Flight& flight : flights_) {
    if (flight.job != job) continue;
    holds_job = true;
    // Starting a driver can take longer than the grace, and touches nothing of the job's.
    flight.dropped = !(flight.is_warm_up() && flight.built_in);
    if (flight.dropped && !drop_deadline_) drop_deadline_ = now + kDropGrace;
  }
  if (holds_job && is_up()) decisions.emplace_back(DropTiles{device_, job});
}

void WorkerTrack::kill(WorkerExit why, Decisions& decisions) {
  if (!is_up()) return;
  state_ = State::dying;
  reason_to_die_ = std::move(why);
  drop_deadline_.reset();
  decisions.emplace_back(KillWorker{device_});
}

std::deque<Flight> WorkerTrack::on_exited(WorkerExit& exit, Time now) {
  if (state_ == State::dying) exit = reason_to_die_;
  if (now - started_at_ > kHealthyLife && flights_.empty()) failures_ = 0;
  state_ = State::down;
  on_probation_ = on_probation_ || exit.cause != WorkerExit::Cause::planned;
  has_context_ = false;
  warm_.clear();
  queued_work_ = {};
  drop_deadline_.reset();
  return std::exchange(flights_, {});
}

void WorkerTrack::blame(const WorkerExit& failure, Time now, Decisions& decisions) {
  if (!set_aside_.empty() || ++failures_ < kFailuresToSetAside) return;
  // Whoever kills workers from outside may stop at any time, so that earns no longer rest.
  const int doublings = failure.cause == WorkerExit::Cause::killed
                            ? 0
                            : std::min(failures_ - kFailuresToSetAside, 16);
  next_start_ = now + std::min<Seconds>(kFirstRest * (1 << doublings), kLongestRest);
  set_aside_ = fmt::format("{} failures in a row, the last: {}", failures_, failure.what);
  kill({}, decisions);
}

void WorkerTrack::tend(Time now, Decisions& decisions) {
  if (drop_deadline_ && now >= *drop_deadline_) kill({}, decisions);
  look_again_at_ = now + std::max(now - front_since_, kShortestLook);
  if (state_ != State::down || now < next_start_) return;
  state_ = State::up;
  started_at_ = now;
  set_aside_.clear();
  decisions.emplace_back(StartWorker{device_});
}

std::optional<Time> WorkerTrack::next_deadline() const {
  if (state_ == State::down) return next_start_;
  // The longer a warm-up takes, the less it is worth waiting for.
  if (is_warming_up()) return std::min(look_again_at_, drop_deadline_.value_or(look_again_at_));
  return drop_deadline_;
}

}  // namespace gpuherd
