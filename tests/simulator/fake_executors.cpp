#include "simulator/fake_executors.hpp"

namespace gpuherd::simulation {
namespace {

constexpr std::uint64_t kRows = 400'000;

}  // namespace

void FakeWorkers::carry_out(const WorkerEffect& effect) {
  if (const auto* tile = std::get_if<SendTile>(&effect)) {
    for (const auto& [job, process] : world_.processes) {
      require(
          process.memory < kCardMemory || std::ranges::count(process.devices, tile->device) == 0,
          "a tile goes to device {}, which job {} has alone", tile->device, job.value);
    }
    if (is_up_.at(tile->device)) tiles_.at(tile->device).push_back(*tile);
  } else if (const auto* start = std::get_if<StartWorker>(&effect)) {
    is_up_.at(start->device) = true;
  } else if (const auto* kill = std::get_if<KillWorker>(&effect)) {
    lose(kill->device, WorkerExit::Cause::killed);
  }
}

void FakeWorkers::crash(DeviceIndex device) {
  lose(device, world_.one_in(2) ? WorkerExit::Cause::killed : WorkerExit::Cause::crashed);
}

void FakeWorkers::lose(DeviceIndex device, WorkerExit::Cause cause) {
  if (!std::exchange(is_up_.at(device), false)) return;
  tiles_.at(device).clear();
  mail_.emplace_back([=, this] { events_.report(WorkerExited{device, {cause, "it died"}}); });
}

void FakeWorkers::finish_tile(DeviceIndex device) {
  const SendTile tile = tiles_.at(device).front();
  tiles_.at(device).pop_front();
  done_[tile.job].emplace(tile.first, tile.count);
  events_.report(
      TileReported{device, {tile.tile, TileOutcome::done, std::chrono::milliseconds(1)}});
}

std::uint64_t FakeWorkers::rows_done(WorkId job) {
  std::uint64_t end = 0;
  for (const auto& [first, count] : done_[job]) {
    if (first <= end) end = std::max(end, first + count);
  }
  return end;
}

void FakeCommands::start(AttemptId attempt, const Start& order, JobDescription job) {
  world_.tempt_fate();
  const auto& work = std::get<CommandWork>(job.spec.work);
  require(order.devices.size() == work.gpus, "job {} gets the wrong number of devices",
          job.id.value);
  for (const DeviceIndex device : order.devices) {
    require(work.memory || !workers_.is_busy(device), "job {} shares device {} with a tile",
            job.id.value, device);
  }
  running_[job.id] = attempt;
  if (!world_.is_calm && world_.one_in(30)) return tell(job.id, JobState::queued);
  world_.start_process(world_.recognize(job), attempt.number,
                       {order.devices, work.memory.value_or(kCardMemory)});
  world_.tempt_fate();
}

void FakeCommands::resume(AttemptId attempt, const Resume& order, JobDescription job) {
  running_[job.id] = attempt;
  const auto& records = world_.recognize(job).attempts;
  const auto record = records.find(attempt.number);
  if (record == records.end()) {
    tell(job.id, order.rebooted ? JobState::lost : JobState::queued);
  } else if (record->second) {
    tell(job.id, *record->second);
  }
}

void FakeCommands::abort(AttemptId attempt) {
  for (const auto& [job, known] : running_) {
    if (known != attempt) continue;
    if (world_.processes.contains(job)) world_.processes[job].told_to_end = true;
    return;
  }
  events_.report(AttemptEnded{attempt, JobState::queued});
}

void FakeCommands::end_any_process() {
  const JobId job = world_.end_any_process();
  require(running_.contains(job), "the process of job {} was never adopted", job.value);
  tell(job, world_.by_id.at(job)->attempts.rbegin()->second.value());
}

void FakeCommands::tell(JobId job, JobState outcome) {
  mail_.emplace_back([=, this] {
    const AttemptEnded ended{running_.extract(job).mapped(), outcome};
    events_.report(ended);
    // An attempt that never began gives its number to the next, so that is said only once.
    if (is_finished(outcome) && world_.one_in(4))
      mail_.emplace_back([=, this] { events_.report(ended); });
  });
}

void FakeFiles::start(AttemptId attempt, const Start& /*order*/, JobDescription job) {
  world_.tempt_fate();
  world_.begin_work(world_.recognize(job));
  workers_.forget(attempt.work);
  started_[attempt.work] = attempt.number;
  mail_.emplace_back([=, this] {
    if (world_.one_in(8)) return events_.report(AttemptEnded{attempt, JobState::failed, "no file"});
    events_.report(FilesOpened{
        attempt,
        {.devices = (1U << kCards) - 1, .bytes = 8 * kRows, .rows = kRows, .built_in = true}});
  });
}

void FakeFiles::close(AttemptId attempt, Close order) {
  if (started_[attempt.work] != attempt.number)
    return events_.report(AttemptEnded{attempt, order.outcome, order.reason});
  const bool succeeded = order.outcome == JobState::succeeded;
  require(!succeeded || workers_.rows_done(attempt.work) == kRows,
          "rows of a kernel job are missing");
  mail_.emplace_back([=, this] {
    succeeded ? events_.report(SealChanged{attempt})
              : events_.report(AttemptEnded{attempt, order.outcome, order.reason});
  });
}

void FakeFiles::resume(AttemptId attempt, const Resume& order, JobDescription job) {
  world_.tempt_fate();
  mail_.emplace_back([this, attempt, sealed = order.sealed, &truth = world_.recognize(job)] {
    truth.work_done |= sealed;
    events_.report(AttemptEnded{attempt, sealed ? JobState::succeeded : JobState::running});
  });
}

}  // namespace gpuherd::simulation
