#include "gpuherd/hosts/remote_runner.hpp"

#include <bit>
#include <numeric>

#include "gpuherd/common/fail.hpp"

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

JobSpec RemoteRunner::as_for_node(const Start& order, std::uint32_t attempt,
                                  JobDescription job) const {
  BatchIdentity identity = around_.on_start(job);
  identity.attempt = attempt;
  identity.follows_others = job.spec.has_dependencies();
  JobSpec spec{.name = job.spec.name,
               .work = std::move(job.spec.work),
               .priority = job.spec.priority,
               .timeout = job.spec.timeout};
  const NodeSpec& node = scheduler_.node(order.slot.node).spec();
  auto* command = std::get_if<CommandWork>(&spec.work);
  const std::vector<DeviceIndex> devices =
      command != nullptr
          ? order.slot.devices
          : allowed_devices(node.devices, {.devices = job.spec.devices,
                                           .model = job.spec.model,
                                           .able_to_run = KernelNeeds::of(
                                               job.kernels, std::get<KernelWork>(spec.work).api)});
  for (const DeviceIndex device : devices) spec.devices.push_back(node.devices[device].identity());
  if (command == nullptr) return spec;
  command->log = with_job_id(command->log, job.id);
  command->on_behalf_of = std::move(identity);
  // To its node each job is a submission, so a group says which may share a warm process.
  if (command->call)
    spec.group = fmt::format("calls {:x} {:x}", order.reuse_key,
                             std::bit_cast<std::uint64_t>(order.fresh_since));
  return spec;
}

void RemoteRunner::start(AttemptId attempt, const Start& order, JobDescription job) {
  // Its node may have gone while its code was being stored.
  if (!statuses_.contains(order.slot.node))
    return events_.report(AttemptEnded{attempt, JobState::queued});
  Assignment assignment{.job = job.id, .submission = {.groups = {{job.group_name, 1}}}};
  if (around_.has_own_submitter(job.id)) assignment.submitter = job.origin->submitter;
  for (const auto& [id, source] : job.kernels) assignment.submission.kernels.push_back(*source);
  assignment.submission.jobs.push_back(as_for_node(order, attempt.number, std::move(job)));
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
