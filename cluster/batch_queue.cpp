#include "gpuherd/cluster/batch_queue.hpp"

#include <algorithm>
#include <ctime>

#include <fmt/chrono.h>

#include "gpuherd/cluster/node_demand.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {
namespace {

Moment now() {
  return {std::chrono::steady_clock::now().time_since_epoch(), microseconds_now()};
}

JobRange ids_of(const Siblings& siblings) {
  return {{siblings.first + 1}, {siblings.last + 1}};
}

}  // namespace

BatchQueue::BatchQueue(Submission submission, std::vector<NodeOffer> nodes, Send send)
    : submission_(std::move(submission)), nodes_(std::move(nodes)), send_(std::move(send)) {
  for (const KernelSource& source : submission_.kernels)
    kernels_[source.id()] = std::make_shared<KernelSource>(source);
  for (const JobSpec& job : submission_.jobs)
    demand_of_.push_back(&*demands_.insert(demand_of(job, kernels_of(job), nodes_)).first);
  NodesJoined joined;
  for (const NodeOffer& node : nodes_) joined.nodes.push_back({node.devices.size(), node.cpus});
  queue_.apply(std::move(joined), now());
}

KernelSources BatchQueue::kernels_of(const JobSpec& job) const {
  KernelSources sources;
  if (const auto* work = std::get_if<KernelWork>(&job.work)) {
    for (const std::string& id : work->kernels()) {
      if (const auto known = kernels_.find(id); known != kernels_.end()) sources.insert(*known);
    }
  }
  return sources;
}

void BatchQueue::begin(const std::string& record_folder, bool resume) {
  journal_ = std::make_unique<Journal>(record_folder, submission_, resume);
  // A job's position may change between runs, and must not lead it to another job's log.
  const std::time_t time = std::time(nullptr);
  std::tm local{};
  run_name_ = fmt::format("{:%Y%m%d-%H%M%S}", *localtime_r(&time, &local));
  for (JobId id; const JobSpec& job : submission_.jobs) {
    const ClusterOutcome* earlier = journal_->earlier_success(++id);
    JobReport& report =
        outcomes_
            .emplace_back(earlier != nullptr ? *earlier
                                             : ClusterOutcome{{.submitted_at = microseconds_now()}})
            .report;
    report.id = id;
    report.name = job.name;
    ++tally_[report.state];
    if (earlier != nullptr) continue;
    const JobTerms terms{.needs = NodeRequest{demand_of_[id.value - 1]},
                         .priority = job.priority,
                         .retries = job.retries};
    queue_.apply(Admitted{WorkId{id.value}, id, terms, {.last_attempt = job.retries + 1}}, now());
  }
  SiblingIndex siblings(submission_);
  std::set<std::string> known_names;
  for (JobId id{1}; id.value <= outcomes_.size(); ++id) release(id, siblings, known_names);
}

void BatchQueue::release(JobId job, SiblingIndex& siblings, std::set<std::string>& known_names) {
  Released event{job};
  for (const Dependency& dependency : submission_.jobs[job.value - 1].after) {
    const auto& awaited = std::get<Siblings>(dependency);
    event.after.push_back({ids_of(awaited), awaited.name});
    if (awaited.name.empty() || !known_names.insert(awaited.name).second) continue;
    BearersFound bearers{awaited.name};
    for (const Siblings& run : siblings.runs_of({0, outcomes_.size() - 1, awaited.name}))
      bearers.jobs.push_back(ids_of(run));
    queue_.apply(std::move(bearers), now());
  }
  queue_.apply(std::move(event), now());
}

void BatchQueue::assign(JobId job, std::uint32_t attempt, std::size_t node) {
  JobSpec spec = submission_.jobs[job.value - 1];
  spec.after.clear();
  spec.retries = 0;
  const std::vector<const Device*> devices = devices_for(nodes_[node], spec);
  if (!spec.devices.empty() || devices.size() < nodes_[node].devices.size()) {
    spec.devices.resize(devices.size());
    std::ranges::transform(devices, spec.devices.begin(), &Device::identity);
  }
  if (auto* command = std::get_if<CommandWork>(&spec.work)) {
    outcomes_[job.value - 1].log =
        fmt::format("{}/{}.{}.log", journal_->logs(), job.value, run_name_);
    command->on_behalf_of = {job, attempt, outcomes_[job.value - 1].log};
  }
  const std::vector<std::uint32_t>& weights = demand_of_[job.value - 1]->weights;
  Assignment assignment{
      job, {.groups = {{spec.name, 1}}}, weights.size() - std::ranges::count(weights, 0) > 1};
  for (const auto& [id, source] : kernels_of(spec))
    assignment.submission.kernels.push_back(*source);
  assignment.submission.jobs.push_back(std::move(spec));
  send_(node, std::move(assignment));
}

void BatchQueue::on_report(std::size_t node, JobReport report) {
  ClusterOutcome& outcome = outcomes_[report.id.value - 1];
  queue_.apply(
      AttemptEnded{{WorkId{report.id.value}, outcome.report.attempts}, report.state, report.reason},
      now());
  report.state = outcome.report.state;
  report.submitted_at = outcome.report.submitted_at;
  outcome.report = std::move(report);
  outcome.report.name = submission_.jobs[outcome.report.id.value - 1].name;
  outcome.host = nodes_[node].host;
}

void BatchQueue::note(const JobChange& change) {
  ClusterOutcome& outcome = outcomes_[change.job.value - 1];
  --tally_[change.from];
  ++tally_[change.status.state];
  outcome.report.state = change.status.state;
  outcome.report.attempts = change.status.attempts;
  outcome.report.reason = change.status.reason;
  if (is_finished(change.status.state)) journal_->record(outcome);
}

void BatchQueue::advance() {
  Effects effects;
  queue_.decide(now(), effects);
  for (const JobChange& change : queue_.take_changes()) note(change);
  for (const JobEffect& effect : effects.once_stored)
    assign(effect.job, effect.attempt.number, std::get<Start>(effect.action).devices[0]);
  journal_->sync(tally_.unfinished() == 0);
}

std::vector<ClusterOutcome> BatchQueue::take_outcomes() {
  for (std::size_t job = 0; job < outcomes_.size(); ++job)
    outcomes_[job].report.description =
        shortened(describe(submission_.jobs[job]), kLongestDescription);
  return std::move(outcomes_);
}

}  // namespace gpuherd
