#include "gpuherd/cluster/batch.hpp"

#include <poll.h>

#include <algorithm>

#include "gpuherd/cluster/launcher.hpp"
#include "gpuherd/cluster/node.hpp"
#include "gpuherd/cluster/temporary_queue.hpp"
#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/settings.hpp"

namespace gpuherd {
namespace {

using Clock = std::chrono::steady_clock;

NodeOffer offer_of_this_node(const Environment& environment,
                             const std::vector<std::string>& device_names) {
  const Settings settings = load_settings(StateFolder::from_environment().settings());
  DeviceChoice choice = choose_devices(discover_devices(environment, settings.probe_timeout),
                                       device_names.empty() ? settings.devices : device_names);
  return {host_name(), std::move(choice.devices), allowed_cpu_count(), std::move(choice.notices)};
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

}  // namespace

std::optional<std::vector<ClusterOutcome>> take_part_in_batch(
    const BatchOptions& options, const std::vector<std::string>& device_names) {
  spread_over_allocation(Environment::current());
  const TemporaryQueue queue;
  Submitter submitter = Submitter::this_process();
  submitter.environment = without_launcher_variables(std::move(submitter.environment));
  const NodeOffer own_offer = offer_of_this_node(submitter.environment, device_names);

  World world;
  Head head(world, options);
  std::optional<Node> node;
  world.send(0, own_offer);
  bool finished = false;
  for (Clock::time_point last_event = Clock::now(); !finished;) {
    while (std::optional<World::Received> received = world.try_receive()) {
      last_event = Clock::now();
      std::visit(Overloaded{
                     [&](NodeOffer& offer) { head.on_offer(received->from, std::move(offer)); },
                     [&](JobReport& report) { head.on_report(received->from, std::move(report)); },
                     [&](const Lead& lead) { node.emplace(queue.folder(), lead, submitter); },
                     [&](Assignment& assignment) {
                       if (node) node->start(std::move(assignment));
                     },
                     [&](const Finish& /*finish*/) { finished = true; },
                 },
                 received->message);
    }
    for (JobReport& report : node ? node->collect() : std::vector<JobReport>()) {
      last_event = Clock::now();
      world.send(0, std::move(report));
    }
    head.advance();
    nap(Clock::now() - last_event, node ? node->fd() : -1);
  }
  if (node) node->await_other_jobs(options.on_notice);
  world.finish();
  return world.rank() == 0 ? std::optional(head.take_outcomes()) : std::nullopt;
}

}  // namespace gpuherd
