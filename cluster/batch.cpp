#include "gpuherd/cluster/batch.hpp"

#include <poll.h>

#include <algorithm>
#include <thread>

#include "gpuherd/cluster/launcher.hpp"
#include "gpuherd/cluster/node.hpp"
#include "gpuherd/cluster/temporary_queue.hpp"
#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {
namespace {

using Clock = std::chrono::steady_clock;

NodeOffer offer_of_this_node(const Environment& environment,
                             const std::vector<std::string>& device_names) {
  const Settings settings = load_settings(StateFolder::from_environment().settings());
  DeviceChoice choice = choose_devices(discover_devices(environment, settings.probe_timeout),
                                       device_names.empty() ? settings.devices : device_names);
  return {host_name(), std::move(choice.devices), allowed_cpu_count(), std::move(choice.notices),
          host_memory_bytes()};
}

// MPI has nothing to sleep on, so a rank looks again after a part of the time that nothing
// happened.
void nap(Clock::duration quiet_for, int wake_on) {
  using std::chrono::nanoseconds;
  constexpr nanoseconds kShortest = std::chrono::microseconds(200);
  constexpr nanoseconds kLongest = std::chrono::milliseconds(25);
  const timespec length{0, std::clamp<nanoseconds>(quiet_for / 4, kShortest, kLongest).count()};
  pollfd readable{wake_on, POLLIN, 0};
  ppoll(&readable, 1, &length, nullptr);
}

bool is_interrupted(const BatchOptions& options, Clock::duration within = {}) {
  pollfd readable{options.interrupt, POLLIN, 0};
  return within == Clock::duration() ? poll(&readable, 1, 0) > 0
                                     : poll_until({&readable, 1}, Clock::now() + within);
}

// One rank's messages, and its node if it leads one.
class OwnRank {
 public:
  OwnRank(World& world, Head& head, const StateFolder& folder, const Submitter& submitter)
      : world_(world), head_(head), folder_(folder), submitter_(submitter) {}

  // Whether it was the batch's end that ended it, and no interrupt.
  bool work(const BatchOptions& options) try {
    for (Clock::time_point last_event = Clock::now(); !finished_;
         nap(Clock::now() - last_event, node_ ? node_->fd() : -1)) {
      if (is_interrupted(options)) return false;
      while (std::optional<World::Received> received = world_.try_receive()) {
        if (!std::holds_alternative<NodeStatus>(received->message)) last_event = Clock::now();
        take(*received);
      }
      for (const ClusterMessage& message :
           node_ ? node_->collect() : std::vector<ClusterMessage>()) {
        if (!std::holds_alternative<NodeStatus>(message)) last_event = Clock::now();
        world_.send(0, message);
      }
      head_.advance();
    }
    return !node_ || node_->await_other_jobs(options.on_notice, options.interrupt);
  } catch (const Error&) {
    // At its time limit Slurm signals every process, and the node's dispatcher may be the first.
    if (is_interrupted(options, std::chrono::seconds(1))) return false;
    throw;
  }

 private:
  void take(World::Received& received) {
    std::visit(Overloaded{
                   [&](NodeOffer& offer) { head_.on_offer(received.from, std::move(offer)); },
                   [&](JobReport& report) { head_.on_report(received.from, std::move(report)); },
                   [&](NodeStatus& status) { head_.on_status(received.from, std::move(status)); },
                   [&](const Lead& lead) { node_.emplace(folder_, lead, submitter_); },
                   [&](Assignment& assignment) { node_.value().start(std::move(assignment)); },
                   [&](const Recall& recall) { node_.value().cancel(recall.job); },
                   [&](const Finish& /*finish*/) { finished_ = true; },
                   [](const Goodbye& /*counted_by_the_world*/) {},
               },
               received.message);
  }

  World& world_;
  Head& head_;
  const StateFolder& folder_;
  const Submitter& submitter_;
  std::optional<Node> node_;
  bool finished_ = false;
};

}  // namespace

void take_part_in_batch(const BatchOptions& options, const std::vector<std::string>& device_names,
                        const std::function<void()>& on_end) {
  spread_over_allocation(Environment::current());
  const TemporaryQueue queue;
  Submitter submitter = Submitter::this_process();
  submitter.environment = without_launcher_variables(std::move(submitter.environment));
  const NodeOffer own_offer = offer_of_this_node(submitter.environment, device_names);

  World world;
  Head head(world, options, submitter);
  world.send(0, own_offer);
  if (OwnRank(world, head, queue.folder(), submitter).work(options)) {
    world.finish();
  } else if (world.rank() != 0) {
    // Launchers kill all ranks as soon as one has gone, and rank 0 has its summary to print.
    std::this_thread::sleep_for(std::chrono::seconds(3));
  }
  if (world.rank() != 0) return;
  head.end();
  on_end();
}

}  // namespace gpuherd
