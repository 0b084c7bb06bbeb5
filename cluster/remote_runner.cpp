#include "gpuherd/cluster/remote_runner.hpp"

#include <numeric>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/hosts/guest_job.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kRestAfterRefusal{3};

}  // namespace

void RemoteRunner::add_node(NodeId id, const NodeOffer& offer, Time now) {
  NodeSpec spec{.name = offer.host,
                .devices = offer.devices,
                .cpus = std::vector<std::uint32_t>(offer.cpus),
                .ram = offer.ram,
                .jobs_per_device = offer.jobs_per_device,
                .jobs_without_device = offer.cpus};
  // Only their number counts, since the agent chooses the cores.
  std::iota(spec.cpus.begin(), spec.cpus.end(), 0);
  if (offer.time_left) spec.ends_at = now + *offer.time_left;
  scheduler_.set_node(id, std::make_shared<NodeSpec>(std::move(spec)));
  statuses_[id] = {};
}

void RemoteRunner::remove_node(NodeId id, const std::string& why) {
  for (auto job = running_.begin(); job != running_.end();) {
    const auto next = job++;
    if (next->second.slot.node == id)
      events_.report(AttemptEnded{running_.extract(next).mapped().attempt, JobState::lost, why});
  }
  std::erase_if(resting_, [&](const auto& entry) { return entry.first.first == id; });
  statuses_.erase(id);
  scheduler_.remove_node(id);
}

void RemoteRunner::start(AttemptId attempt, const Start& order, JobDescription job) {
  // Its node may have gone while its code was being stored.
  if (!statuses_.contains(order.slot.node))
    return events_.report(AttemptEnded{attempt, JobState::queued});
  Assignment assignment{.job = job.id};
  if (around_.has_own_submitter(job.id)) assignment.submitter = job.origin->submitter;
  BatchIdentity identity = around_.on_start(job);
  identity.attempt = attempt.number;
  assignment.submission = as_guest(job, order, order.slot, scheduler_.node(order.slot.node).spec(),
                                   std::move(identity));
  running_[assignment.job] = {attempt, order.slot};
  around_.send(order.slot.node, std::move(assignment));
}

void RemoteRunner::recover(AttemptId /*attempt*/, const Recover& /*order*/,
                           JobDescription /*job*/) {
  fail("its node's agent has ended with the dispatcher that started it");
}

void RemoteRunner::stop(AttemptId attempt) {
  const auto job =
      std::ranges::find(running_, attempt, [](const auto& entry) { return entry.second.attempt; });
  if (job == running_.end()) return events_.report(AttemptEnded{attempt, JobState::queued});
  around_.send(job->second.slot.node, Recall{job->first});
}

void RemoteRunner::move(AttemptId attempt, const Move& order) {
  if (order.is_to_leave) events_.report(Moved{attempt, order.number, "it runs on another node"});
}

void RemoteRunner::on_report(JobReport report, Time now) {
  const auto ended = running_.extract(report.id);
  if (!ended) return;
  const auto& [attempt, slot] = ended.mapped();
  if (report.state == JobState::queued) {
    for (const DeviceIndex device : slot.devices) {
      scheduler_.node(slot.node).device(device).out_of_service =
          "other work on its node is in the way";
      resting_[{slot.node, device}] = now + kRestAfterRefusal;
    }
    return events_.report(AttemptEnded{attempt, JobState::queued});
  }
  events_.report(AttemptProgressed{.attempt = attempt,
                                   .rows = report.rows,
                                   .shares = std::move(report.shares),
                                   .started_at = report.started_at,
                                   .peak_memory = report.peak_memory});
  events_.report(AttemptEnded{
      attempt,
      report.state,
      std::move(report.reason),
      {report.finished_at, report.exit_code, report.signal, report.command_timed_out,
       std::move(report.output_tail), std::move(report.warnings), std::move(report.result)}});
}

void RemoteRunner::on_status(NodeId node, NodeStatus status) {
  statuses_.at(node) = std::move(status);
}

void RemoteRunner::end_rests(Time now) {
  std::erase_if(resting_, [&](const auto& entry) {
    if (entry.second > now) return false;
    scheduler_.node(entry.first.first).device(entry.first.second).out_of_service.clear();
    return true;
  });
}

}  // namespace gpuherd
