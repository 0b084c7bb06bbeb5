#pragma once

#include <map>
#include <string>
#include <vector>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {

struct Asked {
  std::uint32_t gpus = 1;
  std::optional<std::uint64_t> gib;
  std::vector<DeviceIndex> devices;
  std::int32_t priority = 0;
  std::uint32_t retries = 0;
  std::vector<Awaited> after;
  std::uint64_t process = 0;
  bool gives_way = false;
  HostNeeds host;
  Seconds longest = Seconds::max();
};

// By default, cards of 96 GiB. Decisions come back as text, so that a test also shows that there
// were no others.
class Machine {
 public:
  explicit Machine(std::size_t cards, const SchedulerLimits& limits = {4, 2})
      : Machine(std::vector<std::uint64_t>(cards, 96), limits) {}
  Machine(const std::vector<std::uint64_t>& gib, const SchedulerLimits& limits)
      : cards_(gib.size()), queue_(specs(gib), limits) {
    decide();
  }

  void submit(const Asked& asked = {}) {
    CommandRequest request{asked.devices, !asked.devices.empty(), asked.gpus, {},           0,
                           asked.process, asked.gives_way,        asked.host, asked.longest};
    for (DeviceIndex device = 0; asked.devices.empty() && device < cards_; ++device) {
      if (queue_.placement().devices()[device].memory_bytes >= asked.gib.value_or(0) * kGiB)
        request.devices.push_back(device);
    }
    if (asked.gib) request.memory = *asked.gib * kGiB;
    ++last_;
    apply(Admitted{{last_.value},
                   last_,
                   {.needs = request, .priority = asked.priority},
                   {.last_attempt = asked.retries + 1}});
    apply(Released{last_, asked.after});
  }

  void submit_kernel() {
    apply(Admitted{.work = {(++last_).value}, .terms = {KernelRequest{.devices = 1, .rows = 1}}});
  }

  void submit_kernel(std::uint64_t bytes) {
    apply(Admitted{.work = {(++last_).value},
                   .terms = {KernelRequest{.devices = 1, .bytes = bytes, .rows = 1}}});
  }

  // `lessee` is its client, if that asks for a lease.
  void submit_small(std::uint64_t lessee, std::int32_t priority = 0, std::uint64_t rows = 1) {
    apply(Admitted{
        .work = {(++last_).value},
        .terms = {KernelRequest{.devices = 1, .rows = rows, .lessee = lessee}, 0, priority}});
  }

  std::string end_lease() {
    apply(TileReported{0, {last_lease_}});
    return decide();
  }

  void submit_steps(std::uint64_t gib, std::uint64_t blocks = 100) {
    const auto team =
        std::make_shared<TeamRequest>(TeamRequest{{gib * kGiB, 0, gib * kGiB}, blocks, 100});
    apply(
        Admitted{.work = {(++last_).value},
                 .terms = {KernelRequest{.devices = (1U << cards_) - 1, .rows = 1, .team = team}}});
  }

  void apply(Event event) { queue_.apply(std::move(event), now_); }
  void pass(std::chrono::seconds time) { now_.steady += time; }

  std::string decide() {
    Effects effects;
    queue_.decide(now_, effects);
    std::vector<std::string> said;
    for (const JobChange& change : queue_.take_changes()) {
      const JobState state = change.status.state;
      if (state != JobState::running)
        said.push_back(fmt::format("{} {}", change.job.value, name_of(state)));
    }
    for (const auto& effect : effects.at_once)
      said.push_back(std::visit([this](const auto& held) { return this->text_of(held); }, effect));
    for (const JobEffect& effect : effects.once_stored) said.push_back(text_of(effect));
    return join(said, ", ");
  }

  std::string end(std::uint64_t job, JobState outcome = JobState::succeeded) {
    apply(AttemptEnded{running_.extract({job}).mapped().attempt, outcome});
    return decide();
  }

  // Its process is called 100 plus the job's number.
  std::string end_warm(std::uint64_t job) {
    apply(AttemptEnded{.attempt = running_.extract({job}).mapped().attempt,
                       .warm_process = {100 + job}});
    return decide();
  }

  std::string finish_tile() {
    apply(TileReported{0, {last_tile_}});
    return decide();
  }

  struct Running {
    AttemptId attempt;
    std::vector<DeviceIndex> devices;
  };

  const JobQueue* operator->() const { return &queue_; }
  [[nodiscard]] const std::map<JobId, Running>& running() const { return running_; }

 private:
  static std::vector<DeviceSpec> specs(const std::vector<std::uint64_t>& gib) {
    std::vector<DeviceSpec> all;
    all.reserve(gib.size());
    for (const std::uint64_t size : gib)
      all.push_back(
          {fmt::format("gpu{}", all.size()), 1000.0 * static_cast<double>(size) / 96, size * kGiB});
    return all;
  }

  std::string text_of(const JobEffect& effect) {
    if (std::holds_alternative<Abort>(effect.action))
      return fmt::format("stop {}", effect.attempt.work.value);
    const auto* start = std::get_if<Start>(&effect.action);
    if (start == nullptr) return "close";
    running_[effect.job] = {effect.attempt, start->devices};
    std::string text = fmt::format("start {} on", effect.job.value);
    for (const DeviceIndex device : start->devices) text += fmt::format(" {}", device);
    return start->warm_process == WorkId{}
               ? text
               : fmt::format("{} in {}", text, start->warm_process.value);
  }

  std::string text_of(const WorkerEffect& effect) {
    return std::visit(
        Overloaded{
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
        effect);
  }

  std::size_t cards_;
  JobQueue queue_;
  JobId last_;
  Moment now_;
  TileId last_tile_;
  LeaseId last_lease_;
  std::map<JobId, Running> running_;
};

}  // namespace gpuherd
