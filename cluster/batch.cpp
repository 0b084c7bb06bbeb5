#include "gpuherd/cluster/batch.hpp"

#include <poll.h>

#include <thread>

#include "gpuherd/cluster/head.hpp"
#include "gpuherd/cluster/launcher.hpp"
#include "gpuherd/cluster/remote_agent.hpp"
#include "gpuherd/cluster/temporary_queue.hpp"
#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process_limits.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/hosts/slurm_allocation.hpp"

namespace gpuherd {
namespace {

// Rank 0 may be slow to read a large job file, or to write to a busy file server.
constexpr Seconds kLongestSilenceOfHead{300};

NodeOffer offer_of_this_node(const Environment& environment,
                             const std::vector<std::string>& device_names) {
  const Settings settings = load_settings(StateFolder::from_environment().settings());
  DeviceChoice choice = choose_devices(discover_devices(environment, settings.probe_timeout),
                                       device_names.empty() ? settings.devices : device_names);
  return {.host = host_name(),
          .devices = std::move(choice.devices),
          .cpus = allowed_cpu_count(),
          .notices = std::move(choice.notices),
          .ram = host_memory_bytes(),
          .jobs_per_device = settings.jobs_per_device};
}

// MPI has nothing to sleep on, so a rank looks again after a part of the time that nothing
// happened.
Seconds nap_after(Seconds quiet_for) {
  return std::clamp(quiet_for / 16, Seconds(200e-6), Seconds(0.02));
}

bool is_interrupted(const BatchOptions& options, std::chrono::seconds within = {}) {
  pollfd readable{options.interrupt, POLLIN, 0};
  return within == std::chrono::seconds()
             ? poll(&readable, 1, 0) > 0
             : poll_until({&readable, 1}, std::chrono::steady_clock::now() + within);
}

// One rank's messages, and its agent if it is a node.
class OwnRank {
 public:
  OwnRank(World& world, EventLoop& loop, Head& head, const StateFolder& folder,
          const Submitter& submitter)
      : world_(world), loop_(loop), head_(head), folder_(folder), submitter_(submitter) {}

  // Returns the failures among the jobs that others have submitted here. Nothing after an interrupt
  // or a dismissal.
  std::optional<std::uint64_t> work(const BatchOptions& options) try {
    loop_.run([&] {
      if (!is_interrupted(options)) exchange_messages();
      if (finished_ || is_dismissed_ || is_interrupted(options)) loop_.stop();
      take_nap();
    });
    if (!finished_) return std::nullopt;
    const auto show_life = [this](const Progress& /*progress*/) {
      world_.send(0, Heartbeat{});
      // That is also what makes MPI send.
      if (const auto received = world_.try_receive()) take_late(received->message);
    };
    if (!agent_) return 0;
    std::vector<AgentMessage> news;
    const std::optional<std::uint64_t> failures = agent_->await_other_jobs(
        options.on_notice, {.on_progress = show_life, .interrupt = options.interrupt}, news);
    for (const AgentMessage& message : news) world_.send(0, message);
    return failures;
  } catch (const Error&) {
    // At its time limit Slurm signals every process, and the node's dispatcher may be the first.
    if (is_interrupted(options, std::chrono::seconds(1))) return std::nullopt;
    throw;
  }

  // For what comes after the batch's last job.
  void take_late(const AgentMessage& message) {
    if (const auto* news = std::get_if<OffspringNews>(&message)) head_.on_offspring(*news);
  }

 private:
  // To set a timer anew is an event itself, so one that rings soon enough is left alone.
  void take_nap() {
    const Time now = EventLoop::now();
    const Seconds nap = nap_after(now - last_event_);
    if (nap_timer_.is_set() && wake_at_ <= now + nap) return;
    wake_at_ = now + nap;
    nap_timer_.set(nap, [] {});
  }

  void exchange_messages() {
    const Time before = EventLoop::now();
    while (std::optional<World::Received> received = world_.try_receive()) {
      head_heard_at_ = EventLoop::now();
      note_event(received->message);
      take(*received);
    }
    for (const AgentMessage& message : agent_ ? agent_->collect() : std::vector<AgentMessage>()) {
      note_event(message);
      world_.send(0, message);
    }
    head_.advance();
    if (agent_ && world_.rank() != 0 && before > head_heard_at_ + kLongestSilenceOfHead)
      fail("rank 0 has been silent for {}; --resume carries on",
           format_duration(kLongestSilenceOfHead));
  }

  void note_event(const AgentMessage& message) {
    if (!std::holds_alternative<NodeStatus>(message) && !std::holds_alternative<Heartbeat>(message))
      last_event_ = EventLoop::now();
  }

  void take(World::Received& received) {
    std::visit(Overloaded{
                   [&](NodeOffer& offer) { head_.on_offer(received.from, std::move(offer)); },
                   [&](JobReport& report) { head_.on_report(std::move(report)); },
                   [&](NodeStatus& status) { head_.on_status(received.from, std::move(status)); },
                   [&](const OffspringNews& news) { head_.on_offspring(news); },
                   [&](const Lead& lead) { start_agent(lead); },
                   [&](Assignment& assignment) { agent_.value().start(std::move(assignment)); },
                   [&](const Recall& recall) { agent_.value().cancel(recall.job); },
                   [&](const Finish& /*finish*/) { finished_ = true; },
                   [&](const Dismissed& /*dismissed*/) { is_dismissed_ = true; },
                   [](const Heartbeat& /*only_its_arrival_counts*/) {},
                   [](const Goodbye& /*counted_by_the_world*/) {},
               },
               received.message);
  }

  void start_agent(const Lead& lead) {
    agent_watch_.emplace(loop_, agent_.emplace(folder_, lead, submitter_).fd());
    wake_for_agent();
  }

  void wake_for_agent() {
    agent_watch_->when_readable([this] { loop_.after_turn([this] { wake_for_agent(); }); });
  }

  World& world_;
  EventLoop& loop_;
  Head& head_;
  const StateFolder& folder_;
  const Submitter& submitter_;
  std::optional<RemoteAgent> agent_;
  std::optional<Watch> agent_watch_;
  Timer nap_timer_{loop_};
  Time wake_at_{};
  Time last_event_ = EventLoop::now();
  Time head_heard_at_ = EventLoop::now();
  bool finished_ = false;
  bool is_dismissed_ = false;
};

// Launchers kill all ranks as soon as one has gone, so none leaves before all jobs have had their
// grace.
void leave_early(World& world, TemporaryQueue& queue) {
  for (int other = 1; world.rank() == 0 && other < world.size(); ++other)
    world.send(other, Dismissed{});
  while (!queue.stop()) {
    if (world.rank() != 0) world.send(0, Heartbeat{});
    while (world.try_receive()) continue;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  world.finish(0, [](const AgentMessage& /*too_late*/) {});
}

}  // namespace

void take_part_in_batch(const BatchOptions& options, const std::vector<std::string>& device_names,
                        const std::function<void(std::uint64_t)>& on_end) {
  spread_over_allocation(Environment::current());
  TemporaryQueue queue;
  Submitter submitter = Submitter::this_process();
  submitter.environment = with_this_node_alone(
      without_launcher_variables(std::move(submitter.environment)), allowed_cpu_count());
  NodeOffer own_offer = offer_of_this_node(submitter.environment, device_names);

  World world;
  // All nodes of an allocation end together, so one question to Slurm is enough.
  if (world.rank() == 0) own_offer.time_left = time_left_in_allocation(submitter.environment);
  EventLoop loop;
  Head head(world, loop, queue.folder_of_head(), options, submitter);
  world.send(0, own_offer);
  std::optional<OwnRank> own(std::in_place, world, loop, head, queue.folder(), submitter);
  const std::optional<std::uint64_t> own_failures = own->work(options);
  if (!own_failures) {
    own.reset();
    // The summary comes first, since a time limit leaves little time.
    if (world.rank() == 0) {
      head.end();
      on_end(0);
    }
    return leave_early(world, queue);
  }
  std::uint64_t failures =
      world.finish(*own_failures, [&](const AgentMessage& message) { own->take_late(message); });
  if (world.rank() != 0) return;
  for (const int rank : world.vanished()) {
    options.on_notice(
        fmt::format("rank {} has gone, with what jobs had submitted on its node", rank));
    ++failures;
  }
  head.end();
  on_end(failures);
}

}  // namespace gpuherd
