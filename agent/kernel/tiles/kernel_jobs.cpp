#include "gpuherd/agent/kernel/tiles/kernel_jobs.hpp"

#include <utility>

#include "gpuherd/agent/kernel/tiles/tile_sizing.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

// Opening reserves the outputs' space, so only small jobs are opened side by side.
constexpr std::size_t kMostOpening = 8;
constexpr std::uint64_t kMostBytesToOpenTogether = 16 * kMiB;
// After this, its file system may hang, and other jobs no longer leave it room.
constexpr Seconds kTimeToOpen{2};

}  // namespace

KernelJob* KernelJobs::find(WorkId id) {
  const auto found = jobs_.find(id);
  return found != jobs_.end() ? &found->second : nullptr;
}

const KernelJob* KernelJobs::find(WorkId id) const {
  const auto found = jobs_.find(id);
  return found != jobs_.end() ? &found->second : nullptr;
}

void KernelJobs::add(WorkId id, Rank rank, const KernelRequest& request) {
  settle(jobs_.emplace(id, KernelJob{id, rank, request, request.is_part_of_running_job})
             .first->second);
}

void KernelJobs::dequeue(KernelJob& job) {
  if (job.queued && waiting_teams_.erase(job.rank) == 0) queue_.erase(job.entry());
  job.queued = false;
}

void KernelJobs::settle(KernelJob& job) {
  const std::uint64_t rows = job.request.rows.value_or(0);
  if (job.request.team && job.next_row < rows) {
    job.next_row = rows;
    job.lost.push_back({0, rows});
  }
  const bool are_rows_done = job.next_row == rows && job.lost.empty() && job.tiles_out == 0;
  if (job.request.needs_closing && rows > 0 && are_rows_done && !job.is_closing) {
    job.is_closing = true;
    job.lost.push_back({.count = rows, .is_closing = true});
  }
  const bool rows_left = !job.request.rows || job.next_row < rows || !job.lost.empty();
  if (rows_left && job.outcome == JobState::succeeded && !job.opening) {
    // What is left of a team must end first.
    if (job.queued || (job.request.team && job.tiles_out > 0)) return;
    job.queued = true;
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
  crew_.orders.emplace_back(CloseKernelJob{job.id,
                                           job.outcome,
                                           std::move(job.reason),
                                           std::move(job.shares),
                                           {job.warnings.begin(), job.warnings.end()}});
  jobs_.erase(WorkId(job.id));
}

bool KernelJobs::open_files(KernelJob& job, const DecisionContext& context) {
  const auto is_large = [](const KernelQueue::Entry& entry) {
    return entry.bytes > kMostBytesToOpenTogether;
  };
  if (!context.may_start || opening_.size() == kMostOpening ||
      (is_large(job.entry()) && std::ranges::any_of(opening_, is_large)))
    return false;
  // The bound yields when the open jobs all wait for devices that are out of use.
  if (open_jobs_ >= most_open_ && (crew_.has_tiles_out() || !opening_.empty())) return false;
  ++open_jobs_;
  dequeue(job);
  job.begun = job.opening = job.has_files = true;
  opening_.push_back({job.entry(), context.now + kTimeToOpen});
  context.decisions.emplace_back(Allocate{.id = job.id, .slot = {.node = crew_.node.id()}});
  return true;
}

void KernelJobs::finish_opening(KernelJob& job) {
  std::erase_if(opening_, [&](const KernelQueue::Entry& entry) { return entry.job == job.id; });
  job.opening = false;
  settle(job);
}

void KernelJobs::on_opened(WorkId id, const KernelRequest& request) {
  KernelJob* job = find(id);
  if (job == nullptr || !job->opening) return;
  // Its clock starts again with its first tile.
  if (job->deadline) deadlines_.erase({*job->deadline, id});
  job->deadline.reset();
  const AllocationId caller = job->request.caller;
  job->request = request;
  job->request.caller = caller;
  finish_opening(*job);
}

void KernelJobs::stop(WorkId id, JobState outcome, std::string reason, Time now) {
  KernelJob* job = find(id);
  if (job == nullptr || job->outcome != JobState::succeeded) return;
  job->outcome = outcome;
  job->reason = std::move(reason);
  // A late tile can only write to a draft that is gone, but a buffer's owner must wait for it.
  for (WorkerTrack& worker : crew_.workers)
    job->tiles_out -= worker.drop(id, job->has_files, now, crew_.orders);
  if (job->opening) return finish_opening(*job);
  settle(*job);
}

void KernelJobs::forget(WorkId id, Time now) {
  stop(id, JobState::failed, "", now);
  // An order to close it that is left here would close the job's next attempt.
  std::erase_if(crew_.orders, [&](const TileOrder& order) {
    const auto* close = std::get_if<CloseKernelJob>(&order);
    return close != nullptr && close->job == id;
  });
}

void KernelJobs::start_clock(DeviceIndex device, Time now) {
  const std::deque<SentTile>& tiles = crew_.workers[device].tiles();
  KernelJob* job = tiles.empty() || tiles.front().is_warm_up() || tiles.front().dropped
                       ? nullptr
                       : find(tiles.front().job);
  if (job == nullptr || !job->request.timeout || job->deadline) return;
  deadlines_.emplace(job->deadline.emplace(now + *job->request.timeout), job->id);
}

void KernelJobs::act_on_deadlines(Time now) {
  while (!opening_.empty() && opening_.front().overdue_at <= now) {
    KernelJob& job = at(opening_.front().job);
    if (job.request.timeout)
      deadlines_.emplace(job.deadline.emplace(now + *job.request.timeout), job.id);
    opening_.erase(opening_.begin());
  }
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const WorkId id = deadlines_.extract(deadlines_.begin()).value().second;
    stop(id, JobState::failed,
         "timed out after " + format_duration(at(id).request.timeout.value_or(Seconds{})), now);
  }
}

Time KernelJobs::next_deadline() const {
  return std::min(deadlines_.empty() ? Time::max() : deadlines_.begin()->first,
                  opening_.empty() ? Time::max() : opening_.front().overdue_at);
}

// A job with a timeout is never short, since its clock would also run for those it is run with.
bool KernelJobs::is_short(const KernelJob& job, DeviceIndex device) const {
  const KernelRequest& request = job.request;
  if (!request.rows || request.timeout || request.team || !job.lost.empty()) return false;
  const RateBook::Rate rate = crew_.rates.rate(request.profile, device);
  return rate.measured &&
         static_cast<double>(*request.rows) <= rate.rows_per_second * kShortJob.count();
}

}  // namespace gpuherd
