#include "gpuherd/hosts/agent/host_agent.hpp"

#include <sys/socket.h>

#include <thread>

#include "gpuherd/client/queue.hpp"
#include "gpuherd/code/frozen_copy.hpp"
#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/hosts/login.hpp"
#include "gpuherd/hosts/slurm_allocation.hpp"
#include "gpuherd/model/scheduling/request.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {
namespace {

constexpr int kTicksPerPulse = 4;
// A large piece of code may be slow to arrive.
constexpr std::uint64_t kMostSilentTicks = std::uint64_t{120} * kTicksPerPulse;

// A job is to take the allocation for its own, and not the step that this agent is.
Environment without_step(Environment environment) {
  static constexpr std::array kOfTheStep{
      "SLURM_STEP",  "SLURM_NTASKS",   "SLURM_NPROCS", "SLURM_PROCID",   "SLURM_LOCALID",
      "SLURM_GTIDS", "SLURM_TASK_PID", "SLURM_SRUN_",  "SLURM_CPU_BIND", "SLURM_MPI_TYPE",
      "PMI"};
  std::erase_if(environment.entries, [](const std::string& entry) {
    return std::ranges::any_of(kOfTheStep,
                               [&](const char* start) { return entry.starts_with(start); });
  });
  return with_this_node_alone(with_mask(std::move(environment), {}), allowed_cpu_count());
}

}  // namespace

HostAgent::HostAgent(std::optional<AllocationFolder> allocation, bool has_ended)
    : allocation_(std::move(allocation)),
      has_ended_(has_ended),
      state_(allocation_ ? allocation_->state() : StateFolder::from_environment()) {}

Connection HostAgent::connect() const {
  constexpr int kMostTries = 200;
  if (has_ended_) return Connection::open(state_, Environment::current(), {"--to-stop"});
  if (!allocation_) return Connection::open(state_);
  // Only the holder starts it, since it would end with this step.
  for (int tries = 0; tries < kMostTries && allocation_->closing_since() == 0; ++tries) {
    if (std::optional<Connection> running =
            allocation_->is_ready() ? Connection::open_if_running(state_) : std::nullopt)
      return std::move(*running);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  // Its holder would have started another by now.
  if (allocation_->is_ready() && allocation_->closing_since() == 0)
    allocation_->mark_ended("its holder has gone");
  fail("its allocation has no dispatcher");
}

void HostAgent::serve() {
  Fd streams = take_over_streams();
  if (::send(streams.get(), kAgentLine.data(), kAgentLine.size(), MSG_NOSIGNAL) < 0) return;
  link_.emplace(loop_, std::move(streams),
                each<ToAgent>([this](ToAgent& message, Channel& /*channel*/) { take(message); }),
                [this](const std::string& fault) {
                  if (!fault.empty()) throw Error(fault);
                  loop_.stop();
                });
  tick();
  loop_.run([this] {
    if (has_offered_ && guests_->send_files() && !room_timer_.is_set())
      room_timer_.set(std::chrono::milliseconds(1), [] {});
  });
  if (has_ended_ && queue_) Queue(state_).stop();
}

void HostAgent::take(ToAgent& message) {
  heard_at_ = ticks_;
  if (std::holds_alternative<Greeting>(message) == guests_.has_value())
    fail("messages are out of order");
  std::visit(Overloaded{
                 [&](Greeting& greeting) { greet(greeting); },
                 [&](Proof& proof) {
                   const auto answer = std::make_shared<Proof>(proof);
                   loop_.in_background(
                       [=] { answer->secret = read_proof(answer->path); },
                       [=, this](const std::exception_ptr& /*error*/) { send(*answer); });
                 },
                 [](KeepAlive& /*only_its_arrival_counts*/) {},
                 [&](auto& for_guests) { guests_->take(for_guests); },
             },
             message);
}

void HostAgent::greet(const Greeting& greeting) {
  if (!allocation_ && file_exists(state_.hosts()) &&
      decode<HostRecords>(read_file(state_.hosts(), kMaxMessageBytes)).queue == greeting.queue)
    fail("that is this very queue; if two machines share GPUHERD_HOME, give each its own");
  queue_.emplace(loop_, connect());
  if (has_ended_) FrozenCopy::sweep(state_.copies(), {});
  guests_.emplace(
      loop_, state_, connect(), *queue_, greeting,
      allocation_ ? without_step(Environment::current()) : Environment::current(),
      Guests::Surroundings{
          .send =
              [this](const FromAgent& message) {
                has_offered_ ? send(message) : held_back_.push_back(message);
              },
          .has_room = [this] { return link_->channel().unsent_bytes() < 4 * kPieceBytes; },
          .judge = [this](JobReport& outcome,
                          bool is_recalled) { return judge(outcome, is_recalled); },
          .starts_nothing = has_ended_,
          .agent_started_at = started_at_});
  queue_->ask(GetOverview{}, [this](Reply& reply) { offer(std::move(std::get<Overview>(reply))); });
}

void HostAgent::offer(Overview overview) {
  HostOffer offer{.instance = guests_->instance(),
                  .machine = machine_name(),
                  .cpus = overview.cpus,
                  .ram = overview.ram,
                  .jobs_per_device = overview.jobs_per_device,
                  .addresses = network_addresses(),
                  .now = microseconds_now()};
  for (const DeviceStatus& status : overview.devices) {
    if (status.host.empty()) offer.devices.push_back(status.device);
  }
  if (!allocation_ && !visibility_mask(Environment::current()).entries.empty()) {
    const Inventory visible =
        discover_devices(Environment::current(), load_settings(state_.settings()).probe_timeout);
    std::erase_if(offer.devices, [&](const Device& device) {
      return std::ranges::count(visible.devices, device.identity(), &Device::identity) == 0;
    });
  }
  if (const std::int64_t closes_at = allocation_ ? allocation_->closes_at() : 0; closes_at != 0)
    offer.time_left = std::chrono::milliseconds((closes_at - offer.now) / 1000);
  send(offer);
  has_offered_ = true;
  for (const FromAgent& message : std::exchange(held_back_, {})) send(message);
  tell_of_devices(std::move(overview));
  guests_->poll();
}

void HostAgent::tick() {
  tick_timer_.set(Seconds(kPulsePeriod) / kTicksPerPulse, [this] { tick(); });
  if (++ticks_ > heard_at_ + kMostSilentTicks) fail("the dispatcher has fallen silent");
  if (!has_offered_ || !queue_->is_idle()) return;
  guests_->poll();
  if (ticks_ % kTicksPerPulse == 0)
    queue_->ask(GetOverview{},
                [this](Reply& reply) { tell_of_devices(std::move(std::get<Overview>(reply))); });
}

void HostAgent::tell_of_devices(Overview overview) {
  HostNews news{.has_own_jobs = overview.tally.unfinished() > guests_->unfinished()};
  for (DeviceStatus& status : overview.devices) {
    if (!status.host.empty()) continue;
    status.has_other_queues |=
        status.paused || overview.paused || status.has_library_jobs ||
        status.foreign_bytes > kGiB ||
        std::ranges::any_of(status.jobs, [&](JobId job) { return !guests_->has(job); });
    status.device = {.id = status.device.id};
    news.devices.push_back(std::move(status));
  }
  send(news);
}

bool HostAgent::judge(JobReport& outcome, bool is_recalled) const {
  // Slurm signals a job and its holder at about the same moment.
  constexpr std::int64_t kMoment = 200'000;
  constexpr std::int64_t kTimeToMark = 1'000'000;
  if (!allocation_ || outcome.state == JobState::queued) return true;
  const std::int64_t closing_since = allocation_->closing_since();
  const bool is_success = outcome.state == JobState::succeeded;
  // The holder ends each job in time for its grace.
  const bool is_ended_early = outcome.state == JobState::cancelled && !is_recalled;
  if (closing_since == 0 && !has_ended_ && !is_ended_early)
    return is_success || microseconds_now() > outcome.finished_at + kTimeToMark;
  const bool was_cut_short =
      closing_since != 0 &&
      outcome.finished_at >= closing_since - (is_success ? kMoment : kTimeToMark);
  if (was_cut_short || is_ended_early || outcome.state == JobState::lost) {
    outcome.state = JobState::running;
    outcome.reason = "its allocation has ended";
  }
  return true;
}

}  // namespace gpuherd
