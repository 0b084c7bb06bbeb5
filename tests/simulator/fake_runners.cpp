#include "simulator/fake_runners.hpp"

#include "gpuherd/common/overloaded.hpp"

namespace gpuherd::simulation {
namespace {

constexpr std::uint64_t kRows = 400'000;

// From the first on, without a gap.
std::uint64_t rows_in(const std::multimap<std::uint64_t, std::uint64_t>& tiles) {
  std::uint64_t end = 0;
  for (const auto& [first, count] : tiles) {
    if (first <= end) end = std::max(end, first + count);
  }
  return end;
}

}  // namespace

void FakeKernels::start(AttemptId attempt, const Start& /*order*/, JobDescription job) {
  agent_.world.tempt_fate();
  agent_.world.begin_work(agent_.world.recognize(job));
  jobs_[attempt.work] = {attempt};
  agent_.mail.emplace_back([=, this] {
    const auto found = jobs_.find(attempt.work);
    if (found == jobs_.end() || found->second.attempt != attempt) return;
    if (agent_.world.one_in(8)) return end(attempt, JobState::failed, "no file");
    tiles_.jobs().on_opened(
        attempt.work,
        {.devices = (1U << kCards) - 1, .bytes = 8 * kRows, .rows = kRows, .built_in = true});
  });
}

void FakeKernels::recover(AttemptId attempt, const Recover& order, JobDescription job) {
  agent_.world.tempt_fate();
  jobs_[attempt.work].attempt = attempt;
  agent_.mail.emplace_back(
      [this, attempt, sealed = order.sealed, &truth = agent_.world.recognize(job)] {
        truth.work_done |= sealed;
        end(attempt, sealed ? JobState::succeeded : JobState::running);
      });
}

void FakeKernels::stop(AttemptId attempt) {
  if (!jobs_.contains(attempt.work)) return end(attempt, JobState::queued);
  tiles_.jobs().stop(attempt.work, JobState::cancelled, "", agent_.world.now);
}

void FakeKernels::end(AttemptId attempt, JobState outcome, const std::string& reason) {
  if (jobs_.contains(attempt.work) && jobs_[attempt.work].attempt == attempt)
    jobs_.erase(attempt.work);
  agent_.events.report(AttemptEnded{attempt, outcome, reason});
}

bool FakeKernels::carry_out_orders() {
  TileOrders orders;
  tiles_.take_orders(orders);
  for (const TileOrder& order : orders) {
    std::visit(Overloaded{[this](const SendTile& tile) { send(tile); },
                          [this](const CloseKernelJob& closing) { close(closing); },
                          [this](const StartWorker& start) { is_up_.at(start.device) = true; },
                          [this](const KillWorker& kill) {
                            lose_worker(kill.device, WorkerExit::Cause::killed);
                          },
                          [](const auto& /*other*/) {}},
               order);
  }
  return !orders.empty();
}

void FakeKernels::send(const SendTile& tile) {
  require(!agent_.world.is_held_alone(tile.device),
          "a tile goes to device {}, which a process has alone", tile.device);
  if (is_up_.at(tile.device)) sent_.at(tile.device).push_back(tile);
}

void FakeKernels::close(const CloseKernelJob& order) {
  if (!jobs_.contains(order.job)) return;
  const Job& job = jobs_[order.job];
  const bool succeeded = order.outcome == JobState::succeeded;
  require(!succeeded || rows_in(job.tiles_done) == kRows, "rows of a kernel job are missing");
  agent_.mail.emplace_back([this, order, succeeded, attempt = job.attempt] {
    succeeded ? agent_.events.report(SealChanged{attempt})
              : end(attempt, order.outcome, order.reason);
  });
}

void FakeKernels::crash_worker(DeviceIndex device) {
  lose_worker(device,
              agent_.world.one_in(2) ? WorkerExit::Cause::killed : WorkerExit::Cause::crashed);
}

void FakeKernels::lose_worker(DeviceIndex device, WorkerExit::Cause cause) {
  if (!std::exchange(is_up_.at(device), false)) return;
  sent_.at(device).clear();
  agent_.mail.emplace_back([=, this] {
    tiles_.outcomes().on_worker_exited(device, {cause, "it died"}, agent_.world.now);
  });
}

void FakeKernels::finish_tile(DeviceIndex device) {
  const SendTile tile = sent_.at(device).front();
  sent_.at(device).pop_front();
  if (jobs_.contains(tile.job)) jobs_[tile.job].tiles_done.emplace(tile.first, tile.count);
  tiles_.outcomes().on_tile_ended(
      device, {tile.tile, TileOutcome::done, std::chrono::milliseconds(1)}, agent_.world.now);
}

void FakeProcesses::start(AttemptId attempt, const Start& order, JobDescription job) {
  world_.tempt_fate();
  const auto& work = std::get<CommandWork>(job.spec.work);
  const std::vector<DeviceIndex>& devices = order.slot.devices;
  require(devices.size() == work.gpus, "job {} gets the wrong number of devices", job.id.value);
  for (const DeviceIndex device : devices) {
    require(work.memory || !kernels_.is_busy(device), "job {} shares device {} with a tile",
            job.id.value, device);
  }
  running_[job.id] = attempt;
  if (!world_.is_calm && world_.one_in(30)) return tell(job.id, JobState::queued);
  if (const auto warm = world_.warm.extract(order.reused)) {
    ++world_.counts.warm_starts;
    require(warm.mapped().devices == devices && warm.mapped().reuse_key == order.reuse_key &&
                !warm.mapped().told_to_end,
            "job {} gets a warm process that is not for it", job.id.value);
  }
  world_.start_process(world_.recognize(job), attempt.number,
                       {devices, work.memory.value_or(kCardMemory),
                        agent_.lab.handle_of(order.grant), order.reuse_key});
  world_.tempt_fate();
}

void FakeProcesses::recover(AttemptId attempt, const Recover& order, JobDescription job) {
  running_[job.id] = attempt;
  const auto& records = world_.recognize(job).attempts;
  const auto record = records.find(attempt.number);
  if (record == records.end())
    return tell(job.id, order.rebooted ? JobState::lost : JobState::queued);
  if (record->second) return tell(job.id, *record->second);
  Process& process = world_.processes.at(job.id);
  // Its keeper ends a process that has lost its dispatcher.
  process.reuse_key = 0;
  if (process.grant)
    agent_.scheduler.node(kLocalNode).grants().inherit(*process.grant, attempt.work);
}

Process* FakeProcesses::process_of(AttemptId attempt) {
  for (const auto& [job, known] : running_) {
    if (known == attempt && world_.processes.contains(job)) return &world_.processes[job];
  }
  return nullptr;
}

void FakeProcesses::stop(AttemptId attempt) {
  if (Process* process = process_of(attempt)) process->told_to_end = true;
  if (std::ranges::none_of(running_, [&](const auto& entry) { return entry.second == attempt; }))
    agent_.events.report(AttemptEnded{attempt, JobState::queued});
}

void FakeProcesses::move(AttemptId attempt, const Move& order) {
  world_.tempt_fate();
  Process* process = process_of(attempt);
  if (process == nullptr) return;
  require(order.number >= process->move, "move {} comes after move {}", order.number,
          process->move);
  process->move = order.number;
  // It is slow to leave and quick to come back, which is the worst for the bookings.
  if (order.is_to_leave)
    return void(agent_.mail.emplace_back([=, this] { leave_cards(attempt, order.number); }));
  if (!process->is_away) return;
  require(order.number <= process->held_after_move, "a job comes back while it is held");
  world_.require_room(*process, "a job that comes back");
  process->is_away = false;
}

void FakeProcesses::leave_cards(AttemptId attempt, std::uint32_t move) {
  Process* process = process_of(attempt);
  if (process == nullptr || process->move != move) return;
  const bool refuses = !process->is_away && world_.one_in(5);
  world_.counts.suspensions += refuses || process->is_away ? 0 : 1;
  process->is_away = !refuses;
  if (refuses) process->held_after_move = UINT32_MAX;
  const Moved moved{attempt, move, refuses ? "it cannot" : ""};
  world_.tempt_fate();
  agent_.events.report(moved);
  if (world_.one_in(4)) agent_.mail.emplace_back([=, this] { agent_.events.report(moved); });
}

void FakeProcesses::revoke(AllocationId allocation) {
  const Allocation* held = agent_.scheduler.find(allocation);
  if (held == nullptr || !held->warm_until) return;
  if (world_.warm.contains(allocation)) world_.warm[allocation].told_to_end = true;
  agent_.mail.emplace_back([=, this] {
    world_.warm.erase(allocation);
    agent_.scheduler.release(allocation);
  });
}

void FakeProcesses::end_any_process() {
  const auto chosen = world_.any_of(world_.processes);
  const auto [job, process] = *chosen;
  if (process.is_away && !process.told_to_end) return;
  require(running_.contains(job), "the process of job {} was never adopted", job.value);
  const JobState outcome = world_.end_process(job);
  AllocationId warm;
  if (process.reuse_key != 0 && !process.told_to_end && !world_.one_in(8)) {
    warm = agent_.events.new_work_ids(1);
    world_.warm[warm] = {process.devices, process.memory, process.grant, process.reuse_key};
  }
  tell(job, outcome, warm);
}

void FakeProcesses::tell(JobId job, JobState outcome, AllocationId warm) {
  agent_.mail.emplace_back([=, this] {
    const AttemptEnded ended{
        .attempt = running_.extract(job).mapped(), .outcome = outcome, .warm = warm};
    agent_.events.report(ended);
    // An attempt that never began gives its number to the next, so that is said only once.
    if (is_finished(outcome) && world_.one_in(4))
      agent_.mail.emplace_back([=, this] { agent_.events.report(ended); });
  });
}

}  // namespace gpuherd::simulation
