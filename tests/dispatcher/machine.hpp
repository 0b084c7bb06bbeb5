#pragma once

#include <map>
#include <string>
#include <vector>

#include "gpuherd/agent/kernel/tiles/tile_scheduler.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"
#include "gpuherd/dispatcher/queue/outlook.hpp"
#include "simulator/nodes.hpp"

namespace gpuherd {

struct Asked {
  std::uint32_t gpus = 1;
  std::optional<std::uint64_t> gib;
  std::vector<DeviceIndex> devices;
  std::int32_t priority = 0;
  std::uint32_t retries = 0;
  std::vector<Awaited> after;
  std::uint64_t process = 0;
  Preemption preemption = Preemption::never;
  Resources host;
  Seconds longest = Seconds::max();
  std::uint64_t family = 1;
};

// The real queue and scheduler, by default with cards of 96 GiB. Decisions come back as text, so
// that a test also shows that there were no others.
class Machine {
 public:
  explicit Machine(std::size_t cards)
      : Machine({.devices = simulation::like_cards(cards, 96),
                 .jobs_per_device = 4,
                 .jobs_without_device = 2}) {}
  explicit Machine(const NodeSpec& spec, const SchedulerPolicy& policy = {})
      : scheduler(policy), node(scheduler.set_node(kLocalNode, std::make_shared<NodeSpec>(spec))) {
    scheduler.nest(tiles);
    decide();
  }

  void submit(const Asked& asked = {}) {
    ResourceRequest request{.devices = asked.gpus,
                            .host = asked.host,
                            .limit = asked.longest,
                            .preemption = asked.preemption,
                            .reuse_key = asked.process,
                            .family = asked.family};
    if (!asked.devices.empty()) request.where = pinned_to(kLocalNode, asked.devices, true);
    if (asked.gib) request.memory = *asked.gib * kGiB;
    ++last_;
    apply(Admitted{{last_.value},
                   last_,
                   {.request = request, .priority = asked.priority},
                   {.last_attempt = asked.retries + 1}});
    apply(Released{last_, asked.after});
  }

  void submit_kernel(const KernelRequest& request, std::int32_t priority = 0) {
    ++last_;
    tiles.jobs().add({last_.value}, {priority, last_.value}, request);
  }
  void submit_kernel(std::uint64_t bytes = 0) {
    submit_kernel({.devices = 1, .bytes = bytes, .rows = 1});
  }
  // `lessee` is its client, if that asks for a lease.
  void submit_small(std::uint64_t lessee, std::int32_t priority = 0, std::uint64_t rows = 1) {
    submit_kernel({.devices = 1, .rows = rows, .lessee = lessee}, priority);
  }
  void submit_steps(std::uint64_t gib, std::uint64_t blocks = 100) {
    const auto team =
        std::make_shared<TeamRequest>(TeamRequest{{gib * kGiB, 0, gib * kGiB}, blocks, 100});
    submit_kernel({.devices = (1U << node.device_count()) - 1, .rows = 1, .team = team});
  }

  void apply(Event event) { queue_.apply(std::move(event), now_); }
  void pass(std::chrono::seconds time) { now_.steady += time; }
  [[nodiscard]] Time now() const { return now_.steady; }

  std::string decide() {
    Effects effects;
    queue_.decide(now_, effects);
    TileOrders orders;
    tiles.take_orders(orders);
    std::vector<std::string> said;
    for (const JobChange& change : queue_.take_changes()) {
      const JobState state = change.status.state;
      if (state != JobState::running)
        said.push_back(fmt::format("{} {}", change.job.value, name_of(state)));
    }
    for (const TileOrder& order : orders) said.push_back(text_of(order));
    for (const JobEffect& effect : effects.at_once) said.push_back(text_of(effect));
    for (const JobEffect& effect : effects.once_stored) said.push_back(text_of(effect));

    return join(said, ", ");
  }

  std::string end(std::uint64_t job, JobState outcome = JobState::succeeded) {
    apply(AttemptEnded{running_.extract({job}).mapped().attempt, outcome});
    return decide();
  }

  // Its process is called 100 plus the job's number.
  std::string end_warm(std::uint64_t job) {
    apply(AttemptEnded{.attempt = running_.extract({job}).mapped().attempt, .warm = {100 + job}});
    return decide();
  }

  std::string end_tile(const TileEnded& report) {
    tiles.outcomes().on_tile_ended(0, report, now());
    return decide();
  }
  std::string finish_tile() { return end_tile({last_tile_}); }
  std::string end_lease() { return end_tile({last_lease_}); }
  void end_worker(DeviceIndex device, WorkerExit::Cause cause = WorkerExit::Cause::planned) {
    tiles.outcomes().on_worker_exited(device, {cause}, now());
  }

  struct Running {
    AttemptId attempt;
    std::vector<DeviceIndex> devices;
  };

  const JobQueue& operator*() const { return queue_; }
  [[nodiscard]] const std::map<JobId, Running>& running() const { return running_; }
  [[nodiscard]] std::string why_waiting(JobId job) const {
    return gpuherd::why_waiting(queue_, job);
  }
  [[nodiscard]] bool is_revoked(std::uint64_t job) const {
    return scheduler.find({job})->is_revoked;
  }

  Scheduler scheduler;
  Node& node;
  TileScheduler tiles{node, 1};

 private:
  std::string text_of(const JobEffect& effect, const Start& start) {
    running_[effect.job] = {effect.attempt, start.slot.devices};
    std::string text = fmt::format("start {} on", effect.job.value);
    if (effect.node != kLocalNode) text += fmt::format(" node {}:", effect.node.value);
    for (const DeviceIndex device : start.slot.devices) text += fmt::format(" {}", device);
    return start.reused == AllocationId{} ? text
                                          : fmt::format("{} in {}", text, start.reused.value);
  }

  std::string text_of(const JobEffect& effect) {
    const std::uint64_t job = effect.job.value;
    return std::visit(
        Overloaded{
            [&](const Start& start) { return text_of(effect, start); },
            [&](const Recover& /*order*/) { return fmt::format("recover {}", job); },
            [&](const StopAttempt& /*order*/) { return fmt::format("stop {}", job); },
            [&](const Move& move) {
              return fmt::format("{} {}", move.is_to_leave ? "suspend" : "restore", job);
            },
            [](const Revoke& revoke) { return fmt::format("revoke {}", revoke.id.value); },
        },
        effect.order);
  }

  std::string text_of(const TileOrder& order) {
    return std::visit(
        Overloaded{
            [](const CloseKernelJob& /*close*/) { return std::string("close"); },
            [](const KillWorker& kill) { return fmt::format("kill worker {}", kill.device); },
            [](const StartWorker& start) { return fmt::format("start worker {}", start.device); },
            [](const DropTiles& /*drop*/) { return std::string("drop"); },
            [&](const LeaseForm& lease) {
              last_lease_ = lease.lease;
              return fmt::format("{} on {}", lease.begins_lease ? "lease" : "form", lease.device);
            },
            [](const RecallLease& recall) { return fmt::format("recall {}", recall.device); },
            [&](const SendTile& tile) {
              return fmt::format("tile {}", (last_tile_ = tile.tile).value);
            },
        },
        order);
  }

  JobQueue queue_{scheduler, {}};
  JobId last_;
  Moment now_;
  TileId last_tile_;
  LeaseId last_lease_;
  std::map<JobId, Running> running_;
};

}  // namespace gpuherd
