// TileScheduler: which job's rows go to which device next.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "gpuherd/dispatcher/placement/tile_scheduler.hpp"

namespace gpuherd {
namespace {

// Opening reserves the outputs' space, so only small jobs are opened side by side.
constexpr std::size_t kMostOpening = 8;
// After this, its file system may hang, and other jobs no longer leave it room.
constexpr Seconds kTimeToOpen{2};
constexpr std::uint64_t kMostBytesToOpenTogether = 16 * kMiB;

}  // namespace

void TileScheduler::hand_out(const KernelAccess& access, Time now) {
  short_of_memory_.reset();
  if (waiting_teams_.empty()) return serve_queue(access, now);
  KernelAccess left = access;
  form_teams(left, now);
  serve_queue(left, now);
}

void TileScheduler::serve_queue(const KernelAccess& access, Time now) {
  recall_closed_leases(access, now);
  for (bool served = true; served && queue_.size() > 0;) {
    served = false;
    DeviceSet open;
    DeviceSet idle;
    for (DeviceIndex device = 0; device < workers_.size(); ++device) {
      open[device] = workers_[device].has_room_for_small_job();
      idle[device] = workers_[device].tiles().empty();
    }
    queue_.list_heads(heads_, [&](const KernelQueue::Entry& head) {
      return !access.claims.empty() && usable_for(head, access).none();
    });
    for (const KernelQueue::Entry& head : heads_) {
      const DeviceSet usable = usable_for(head, access);
      Job& job = jobs_.at(head.job);
      open &= ~recall_leases_for(job, usable, now);
      served = (usable & open).any() && serve(job, usable, open, now);
      if (served) break;
      // It waits for one of these, which later jobs must not keep busy.
      open &= ~usable | idle;
    }
  }
  overtake_stragglers(access, now);
}

// A user's rows may cost a thousand times what the last ones did, and a lesser device that meets
// such rows would hold up the job. Only its worker's death frees them for another device.
void TileScheduler::overtake_stragglers(const KernelAccess& access, Time now) {
  next_overtaking_.reset();
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    const std::optional<Time> due = when_to_overtake(device, access);
    if (!due) continue;
    if (now < *due) {
      next_overtaking_ = std::min(*due, next_overtaking_.value_or(*due));
      continue;
    }
    const SentTile& sent = workers_[device].tiles().front();
    rates_.record(sent.profile, device, sent.piece.count, now - workers_[device].front_since());
    kill_worker(device, {});
  }
}

// Once its tile has taken twice as long as expected, and twice what an idle better device needs.
std::optional<Time> TileScheduler::when_to_overtake(DeviceIndex slow,
                                                    const KernelAccess& access) const {
  const WorkerTrack& straggler = workers_[slow];
  if (!rates_.is_lesser(slow) || !straggler.is_up() || straggler.tiles().empty()) return {};
  const SentTile& sent = straggler.tiles().front();
  if (sent.built_in || sent.is_warm_up() || sent.dropped || sent.team || sent.piece.is_closing)
    return {};

  DeviceSet usable = usable_for(jobs_.at(sent.job).entry(), access);
  if (sent.piece.died_on) usable.reset(*sent.piece.died_on);
  double best_rate = 0;
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    const WorkerTrack& worker = workers_[device];
    if (usable[device] && !rates_.is_lesser(device) && worker.is_idle() &&
        worker.is_warm(sent.kernel)) {
      best_rate = std::max(best_rate, rates_.rate(sent.profile, device).rows_per_second);
    }
  }
  if (best_rate == 0) return {};
  const Seconds elsewhere(static_cast<double>(sent.piece.count) / best_rate);
  return straggler.front_since() + std::max(kTileTime, 2 * std::max(sent.estimate, elsewhere));
}

DeviceSet TileScheduler::usable_for(const KernelQueue::Entry& head,
                                    const KernelAccess& access) const {
  DeviceSet usable = head.devices & ~access.paused;
  if (usable.none() && head.begun) usable = head.devices;
  usable &= ~access.barred;
  for (const auto& [device, rank] : access.claims) {
    if (rank < head.rank) usable.reset(device);
  }
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    if (!workers_[device].is_up() || workers_[device].is_in_team()) usable.reset(device);
  }
  return usable;
}

bool TileScheduler::serve(Job& job, const DeviceSet& usable, const DeviceSet& open, Time now) {
  if (!job.request.rows) return open_files(job, now);
  DeviceSet wanted = usable;
  if (!job.lost.empty()) {
    // Another device shows whether the rows or the device were at fault.
    if (const auto died_on = job.lost.back().died_on; died_on && usable.count() > 1)
      wanted.reset(*died_on);
  }
  if (warm_up(job, wanted, open, now)) return true;
  list_candidates(job, wanted, open, now);
  if (candidates_.empty()) return false;

  const bool fresh = job.lost.empty();
  const std::uint64_t block =
      keep_aligned_candidates(job, fresh ? job.next_row : job.lost.back().first);
  std::optional<Cut> cut = fresh ? cut_tile(candidates_, *job.request.rows - job.next_row)
                                 : place_whole(candidates_, job.lost.back().count);
  if (!cut) return false;
  if (fresh) cut->rows = in_whole_blocks(job.next_row, cut->rows, *job.request.rows, block);
  const Piece piece = fresh ? Piece{job.next_row, cut->rows} : job.lost.back();
  if (fresh) {
    job.next_row += cut->rows;
  } else {
    job.lost.pop_back();
  }
  send(job, piece, *cut, now);
  return true;
}

bool TileScheduler::open_files(Job& job, Time now) {
  const auto is_large = [](const KernelQueue::Entry& entry) {
    return entry.bytes > kMostBytesToOpenTogether;
  };
  if (opening_.size() == kMostOpening ||
      (is_large(job.entry()) && std::ranges::any_of(opening_, is_large))) {
    return false;
  }
  // The bound yields when the open jobs all wait for devices that are out of use.
  if (open_jobs_ >= most_open_ && (has_tiles_out() || !opening_.empty())) return false;
  ++open_jobs_;
  dequeue(job);
  job.begun = job.opening = job.has_files = true;
  opening_.push_back({job.entry(), now + kTimeToOpen});
  decisions_.emplace_back(OpenFiles{job.id});
  return true;
}

// A device gets rows only once its kernel is loaded, so no job waits for a slow start.
bool TileScheduler::warm_up(const Job& job, const DeviceSet& usable, const DeviceSet& open,
                            Time now) {
  std::optional<DeviceIndex> cold;
  std::optional<DeviceIndex> fastest;
  const auto keep_faster = [&](std::optional<DeviceIndex>& best, DeviceIndex device) {
    if (!best || devices_[device].peak_gflops > devices_[*best].peak_gflops) best = device;
  };
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    if (!usable[device]) continue;
    // Beside a ring that may be full, another device is worth having.
    const std::optional<Lease>& lease = workers_[device].lease();
    if (!lease || lease->recalled_at) keep_faster(fastest, device);
    if (open[device] && !workers_[device].is_warm(job.request.kernel)) keep_faster(cold, device);
  }
  if (!cold) return false;
  // One small job is no reason to start every driver.
  const bool needs_one_device = queue_.size() == 1 && job.request.rows <= least_rows(job, *cold);
  if (needs_one_device && cold != fastest) return false;
  workers_[*cold].send(
      {++last_tile_, job.id, {}, job.request.kernel, job.request.profile, job.request.built_in},
      now, decisions_);
  return true;
}

void TileScheduler::list_candidates(const Job& job, const DeviceSet& usable, const DeviceSet& open,
                                    Time now) {
  const bool suspect = !job.lost.empty() && job.lost.back().suspect;
  candidates_.clear();
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    const WorkerTrack& worker = workers_[device];
    // One that is warming up takes nothing yet, but may be worth waiting for.
    if (!usable[device] || !(worker.is_warm(job.request.kernel) || worker.is_warming_up()))
      continue;
    const RateBook::Rate rate = rates_.rate(job.request.profile, device);
    // Until its rate is known, nobody can tell how long a queue of such tiles would be.
    const bool may_queue = rate.measured || worker.has_room_for_part();
    const bool takes = open[device] && (suspect ? worker.tiles().empty() : may_queue);
    candidates_.push_back({device, rate.rows_per_second, rate.measured, worker.backlog(now).count(),
                           least_rows(job, device), takes && worker.has_room_for_part(), takes,
                           rates_.is_lesser(device)});
  }
}

// A kernel's block may differ between devices. Returns a number of rows that is whole blocks on all
// of them, and leaves out those for which `first_row` lies inside a block.
std::uint64_t TileScheduler::keep_aligned_candidates(const Job& job, std::uint64_t first_row) {
  const auto block_on = [&](const Candidate& candidate) {
    return workers_[candidate.device].block_of(job.request.kernel);
  };
  const auto is_aligned = [&](const Candidate& candidate) {
    return first_row % block_on(candidate) == 0;
  };
  std::uint64_t common = 1;
  for (const Candidate& candidate : candidates_) common = std::lcm(common, block_on(candidate));
  if (std::ranges::any_of(candidates_, is_aligned))
    std::erase_if(candidates_, std::not_fn(is_aligned));
  return common;
}

void TileScheduler::send(Job& job, const Piece& piece, const Cut& cut, Time now) {
  if (!job.begun) {
    dequeue(job);
    job.begun = true;
  }
  ++job.tiles_out;
  queue_.charge(cut.estimate);
  workers_[cut.device].send({++last_tile_, job.id, piece, job.request.kernel, job.request.profile,
                             job.request.built_in, cut.estimate, is_short(job, cut.device)},
                            now, decisions_);
  start_clock(cut.device, now);
  settle(job);
}

// One with a timeout is not, since its clock would also run for the jobs that it is run with.
bool TileScheduler::is_short(const Job& job, DeviceIndex device) const {
  const KernelRequest& request = job.request;
  if (!request.rows || request.timeout || request.team || !job.lost.empty()) return false;
  const RateBook::Rate rate = rates_.rate(request.profile, device);
  return rate.measured &&
         static_cast<double>(*request.rows) <= rate.rows_per_second * kShortJob.count();
}

std::uint64_t TileScheduler::least_rows(const Job& job, DeviceIndex device) const {
  return std::max(job.request.least_rows,
                  devices_[device].resident_threads / job.request.threads_per_row);
}

std::vector<std::optional<Rank>> TileScheduler::demand(bool with_teams) const {
  std::vector<std::optional<Rank>> first(workers_.size());
  const auto add = [&](const DeviceSet& devices, Rank rank) {
    for (DeviceIndex device = 0; device < first.size(); ++device) {
      if (devices[device]) first[device] = std::min(rank, first[device].value_or(rank));
    }
  };
  queue_.for_each_line(add);
  for (const KernelQueue::Entry& entry : opening_) add(entry.devices, entry.rank);
  // A team that other people's programs keep out claims nothing, like such a command.
  for (const auto& waiting : waiting_teams_ | std::views::take(with_teams ? most_open_ : 0)) {
    if (const Job& job = jobs_.at(waiting.second); may_fit_in_time(job))
      add(job.request.devices, job.rank);
  }
  return first;
}

DeviceSet TileScheduler::needed_despite(const DeviceSet& paused) const {
  DeviceSet needed = queue_.needed_despite(paused);
  for (const auto& waiting : waiting_teams_ | std::views::take(most_open_)) {
    const Job& job = jobs_.at(waiting.second);
    if (job.begun && (job.request.devices & ~paused).none()) needed |= job.request.devices;
  }
  return needed;
}

}  // namespace gpuherd
