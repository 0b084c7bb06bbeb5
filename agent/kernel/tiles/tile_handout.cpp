#include "gpuherd/agent/kernel/tiles/tile_handout.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace gpuherd {

void TileHandout::serve_queue(const KernelAccess& access, const DecisionContext& context) {
  const Time now = context.now;
  leases_.recall_closed_leases(access, now);
  for (bool served = true; served && jobs_.queue().size() > 0;) {
    served = false;
    DeviceSet open;
    DeviceSet idle;
    for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
      open[device] = crew_.workers[device].has_room_for_small_job();
      idle[device] = crew_.workers[device].tiles().empty();
    }
    jobs_.queue().list_heads(heads_, [&](const KernelQueue::Entry& head) {
      return !access.reserved.empty() && usable_for(crew_, head, access).none();
    });
    for (const KernelQueue::Entry& head : heads_) {
      const DeviceSet usable = usable_for(crew_, head, access);
      KernelJob& job = jobs_.at(head.job);
      open &= ~leases_.recall_leases_for(job, usable, now);
      served = (usable & open).any() &&
               (job.request.rows ? serve(job, usable, open, now) : jobs_.open_files(job, context));
      if (served) break;
      // It waits for one of these, which later jobs must not keep busy.
      open &= ~usable | idle;
    }
  }
  overtake_stragglers(access, now);
}

// A user's rows may cost a thousand times what the last ones did, and a lesser device that meets
// such rows would hold up the job. Only its worker's death frees them for another device.
void TileHandout::overtake_stragglers(const KernelAccess& access, Time now) {
  next_overtaking_.reset();
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    const std::optional<Time> due = when_to_overtake(device, access);
    if (!due) continue;
    if (now < *due) {
      next_overtaking_ = std::min(*due, next_overtaking_.value_or(*due));
      continue;
    }
    const SentTile& sent = crew_.workers[device].tiles().front();
    crew_.rates.record(sent.profile, device, sent.piece.count,
                       now - crew_.workers[device].front_since());
    crew_.workers[device].kill({}, crew_.orders);
  }
}

// Once its tile has taken twice as long as expected, and twice what an idle better device needs.
std::optional<Time> TileHandout::when_to_overtake(DeviceIndex slow,
                                                  const KernelAccess& access) const {
  const WorkerTrack& straggler = crew_.workers[slow];
  if (!crew_.rates.is_lesser(slow) || !straggler.is_up() || straggler.tiles().empty()) return {};
  const SentTile& sent = straggler.tiles().front();
  if (sent.built_in || sent.is_warm_up() || sent.dropped || sent.team || sent.piece.is_closing)
    return {};

  DeviceSet usable = usable_for(crew_, jobs_.at(sent.job).entry(), access);
  if (sent.piece.died_on) usable.reset(*sent.piece.died_on);
  double best_rate = 0;
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    const WorkerTrack& worker = crew_.workers[device];
    if (usable[device] && !crew_.rates.is_lesser(device) && worker.is_idle() &&
        worker.is_warm(sent.kernel)) {
      best_rate = std::max(best_rate, crew_.rates.rate(sent.profile, device).rows_per_second);
    }
  }
  if (best_rate == 0) return {};
  const Seconds elsewhere(static_cast<double>(sent.piece.count) / best_rate);
  return straggler.front_since() + std::max(kTileTime, 2 * std::max(sent.estimate, elsewhere));
}

bool TileHandout::serve(KernelJob& job, const DeviceSet& usable, const DeviceSet& open, Time now) {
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

// A device gets rows only once its kernel is loaded, so no job waits for a slow start.
bool TileHandout::warm_up(const KernelJob& job, const DeviceSet& usable, const DeviceSet& open,
                          Time now) {
  std::optional<DeviceIndex> cold;
  std::optional<DeviceIndex> fastest;
  const auto keep_faster = [&](std::optional<DeviceIndex>& best, DeviceIndex device) {
    if (!best || crew_.peak_gflops(device) > crew_.peak_gflops(*best)) best = device;
  };
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    if (!usable[device]) continue;
    // Beside a ring that may be full, another device is worth having.
    const std::optional<Lease>& lease = crew_.workers[device].lease();
    if (!lease || lease->recalled_at) keep_faster(fastest, device);
    if (open[device] && !crew_.workers[device].is_warm(job.request.kernel))
      keep_faster(cold, device);
  }
  if (!cold) return false;
  // One small job is no reason to start every driver.
  const bool needs_one_device =
      jobs_.queue().size() == 1 && job.request.rows <= least_rows(job, *cold);
  if (needs_one_device && cold != fastest) return false;
  crew_.workers[*cold].send({++crew_.last_tile,
                             job.id,
                             {},
                             job.request.kernel,
                             job.request.profile,
                             job.request.built_in},
                            now, crew_.orders);
  return true;
}

void TileHandout::list_candidates(const KernelJob& job, const DeviceSet& usable,
                                  const DeviceSet& open, Time now) {
  const bool suspect = !job.lost.empty() && job.lost.back().suspect;
  candidates_.clear();
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    const WorkerTrack& worker = crew_.workers[device];
    // One that is warming up takes nothing yet, but may be worth waiting for.
    if (!usable[device] || !(worker.is_warm(job.request.kernel) || worker.is_warming_up()))
      continue;
    const RateBook::Rate rate = crew_.rates.rate(job.request.profile, device);
    // Until its rate is known, nobody can tell how long a queue of such tiles would be.
    const bool may_queue = rate.measured || worker.has_room_for_part();
    const bool takes = open[device] && (suspect ? worker.tiles().empty() : may_queue);
    candidates_.push_back({device, rate.rows_per_second, rate.measured, worker.backlog(now).count(),
                           least_rows(job, device), takes && worker.has_room_for_part(), takes,
                           crew_.rates.is_lesser(device)});
  }
}

// A kernel's block may differ between devices. Returns a number of rows that is whole blocks on all
// of them, and leaves out those for which `first_row` lies inside a block.
std::uint64_t TileHandout::keep_aligned_candidates(const KernelJob& job, std::uint64_t first_row) {
  const auto block_on = [&](const TileCandidate& candidate) {
    return crew_.workers[candidate.device].block_of(job.request.kernel);
  };
  const auto is_aligned = [&](const TileCandidate& candidate) {
    return first_row % block_on(candidate) == 0;
  };
  std::uint64_t common = 1;
  for (const TileCandidate& candidate : candidates_) common = std::lcm(common, block_on(candidate));
  if (std::ranges::any_of(candidates_, is_aligned))
    std::erase_if(candidates_, std::not_fn(is_aligned));
  return common;
}

void TileHandout::send(KernelJob& job, const Piece& piece, const Cut& cut, Time now) {
  if (!job.begun) {
    jobs_.dequeue(job);
    job.begun = true;
  }
  ++job.tiles_out;
  jobs_.queue().charge(cut.estimate);
  crew_.workers[cut.device].send(
      {++crew_.last_tile, job.id, piece, job.request.kernel, job.request.profile,
       job.request.built_in, cut.estimate, jobs_.is_short(job, cut.device)},
      now, crew_.orders);
  jobs_.start_clock(cut.device, now);
  jobs_.settle(job);
}

std::uint64_t TileHandout::least_rows(const KernelJob& job, DeviceIndex device) const {
  return std::max(job.request.least_rows,
                  crew_.device(device).view().resident_threads / job.request.threads_per_row);
}

}  // namespace gpuherd
