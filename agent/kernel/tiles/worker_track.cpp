#include "gpuherd/agent/kernel/tiles/worker_track.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "gpuherd/agent/kernel/tiles/tile_sizing.hpp"

namespace gpuherd {
namespace {

// One runs, and one waits so that the device does not.
constexpr std::size_t kMostParts = 2;
constexpr std::size_t kMostTiles = 256;
constexpr std::size_t kMostWarmKernels = 1024;
constexpr Seconds kDropGrace{2};
constexpr Seconds kShortestLook{0.001};
// So that work which keeps coming in between does not pay for a lease each time.
constexpr Seconds kRestFromLeases{0.01};
constexpr int kFailuresToSetAside = 3;
constexpr Seconds kFirstRest{2};
constexpr Seconds kLongestRest{300};
// A worker that has lived this long shows that its device's failures are over.
constexpr Seconds kHealthyLife{60};

}  // namespace

bool WorkerTrack::must_run_alone() const {
  if (lease_ && lease_->recalled_at) return true;
  return !tiles_.empty() &&
         (on_probation_ || tiles_.back().piece.suspect || is_warming_up() || is_in_team());
}

bool WorkerTrack::has_room_for_part() const {
  return is_up() && !must_run_alone() && tiles_.size() < kMostParts;
}

bool WorkerTrack::has_room_for_small_job() const {
  return is_up() && !must_run_alone() &&
         (tiles_.size() <= kMostParts || (tiles_.size() < kMostTiles && queued_work_ < kTileTime));
}

Seconds WorkerTrack::backlog(Time now) const {
  // Work that is overdue is taken to need as long again.
  const Seconds in_ring =
      lease_ ? kShortJob + (now - lease_->recalled_at.value_or(now)) : Seconds{};
  if (tiles_.empty()) return in_ring;
  const Seconds front = tiles_.front().estimate;
  return in_ring + queued_work_ - front + std::chrono::abs(front - (now - front_since_));
}

void WorkerTrack::send(const SentTile& sent, Time now, TileOrders& orders) {
  if (tiles_.empty()) front_since_ = now;
  tiles_.push_back(sent);
  queued_work_ += sent.estimate;
  has_context_ = true;
  look_again_at_ = now + kShortestLook;
  orders.emplace_back(SendTile{device_, sent.tile, sent.job, sent.piece.first, sent.piece.count,
                               sent.piece.is_closing, sent.team, sent.member, sent.is_short});
}

std::optional<SentTile> WorkerTrack::finish(TileId tile, Time now) {
  const auto found = std::ranges::find(tiles_, tile, &SentTile::tile);
  if (!is_up() || found == tiles_.end()) return std::nullopt;
  SentTile sent = std::move(*found);
  if (found == tiles_.begin()) {
    front_since_ = now;
    drop_deadline_.reset();
  }
  tiles_.erase(found);
  dropped_tiles_ -= sent.dropped ? 1 : 0;
  queued_work_ = tiles_.empty() ? Seconds{} : queued_work_ - sent.estimate;
  limit_dropped_tile(now);
  return sent;
}

void WorkerTrack::note_success(const SentTile& sent, std::uint64_t block) {
  if (sent.is_warm_up()) {
    if (warm_.size() == kMostWarmKernels) warm_.clear();
    warm_[sent.kernel] = std::max<std::uint64_t>(block, 1);
  } else {
    on_probation_ = false;
    failures_ = 0;
  }
}

// Only once it is the first, since to kill the worker sooner would cost another job its tile. But
// short ones ahead of it may be waiting for it, to be reported together.
void WorkerTrack::limit_dropped_tile(Time now) {
  if (dropped_tiles_ == 0 || drop_deadline_) return;
  const auto first = std::ranges::find_if(
      tiles_, [](const SentTile& sent) { return sent.dropped || !sent.is_short; });
  if (first->dropped) drop_deadline_ = now + kDropGrace;
}

std::size_t WorkerTrack::drop(WorkId job, bool may_abandon, Time now, TileOrders& orders) {
  bool holds_job = false;
  std::size_t abandoned = 0;
  for (SentTile& sent : tiles_) {
    if (sent.job != job || sent.abandoned) continue;
    holds_job = true;
    // Starting a driver can take longer than the grace, and touches nothing of the job's.
    if (!sent.dropped && !(sent.is_warm_up() && sent.built_in)) {
      sent.dropped = true;
      ++dropped_tiles_;
    }
    sent.abandoned = may_abandon && !sent.is_warm_up() && tiles_.front().job != job;
    abandoned += sent.abandoned ? 1 : 0;
  }
  if (!holds_job || !is_up()) return abandoned;
  limit_dropped_tile(now);
  orders.emplace_back(DropTiles{device_, job});
  return abandoned;
}

bool WorkerTrack::may_begin_lease(Time now) const {
  return is_up() && !lease_ && !must_run_alone() && now >= next_lease_at_;
}

void WorkerTrack::recall_lease(bool is_urgent, Time now, TileOrders& orders) {
  if (!lease_) return;
  if (is_urgent && is_up() && !lease_->kill_at) lease_->kill_at = now + kDropGrace;
  if (lease_->recalled_at) return;
  lease_->recalled_at = now;
  look_again_at_ = now + kShortestLook;
  orders.emplace_back(RecallLease{device_});
}

void WorkerTrack::on_lease_ended(Time now) {
  lease_.reset();
  next_lease_at_ = now + kRestFromLeases;
}

void WorkerTrack::kill(WorkerExit why, TileOrders& orders) {
  if (!is_up()) return;
  state_ = State::dying;
  reason_to_die_ = std::move(why);
  drop_deadline_.reset();
  if (lease_) lease_->kill_at.reset();
  orders.emplace_back(KillWorker{device_});
}

std::deque<SentTile> WorkerTrack::on_exited(WorkerExit& exit, Time now) {
  if (state_ == State::dying) exit = reason_to_die_;
  if (now - started_at_ > kHealthyLife && tiles_.empty()) failures_ = 0;
  state_ = State::down;
  on_probation_ = on_probation_ || exit.cause != WorkerExit::Cause::planned;
  has_context_ = false;
  warm_.clear();
  lease_.reset();
  dropped_tiles_ = 0;
  queued_work_ = {};
  drop_deadline_.reset();
  return std::exchange(tiles_, {});
}

void WorkerTrack::blame(const WorkerExit& failure, Time now, TileOrders& orders) {
  if (!set_aside_.empty() || ++failures_ < kFailuresToSetAside) return;
  // Whoever kills workers from outside may stop at any time, so that earns no longer rest.
  const int doublings = failure.cause == WorkerExit::Cause::killed
                            ? 0
                            : std::min(failures_ - kFailuresToSetAside, 16);
  next_start_ = now + std::min<Seconds>(kFirstRest * (1 << doublings), kLongestRest);
  set_aside_ = fmt::format("{} failures in a row, the last: {}", failures_, failure.what);
  kill({}, orders);
}

Time WorkerTrack::kill_deadline() const {
  return std::min(drop_deadline_.value_or(Time::max()),
                  lease_ ? lease_->kill_at.value_or(Time::max()) : Time::max());
}

void WorkerTrack::act_on_deadlines(Time now, TileOrders& orders) {
  if (now >= kill_deadline()) kill({}, orders);
  const Time waiting_since = lease_ ? lease_->recalled_at.value_or(front_since_) : front_since_;
  look_again_at_ = now + std::max(now - waiting_since, kShortestLook);
  if (state_ != State::down || now < next_start_) return;
  state_ = State::up;
  started_at_ = now;
  set_aside_.clear();
  orders.emplace_back(StartWorker{device_});
}

std::optional<Time> WorkerTrack::next_deadline() const {
  if (state_ == State::down) return next_start_;
  // The longer a warm-up or a recall takes, the less it is worth waiting for.
  if (is_warming_up() || (lease_ && lease_->recalled_at))
    return std::min(look_again_at_, kill_deadline());
  return drop_deadline_;
}

}  // namespace gpuherd
