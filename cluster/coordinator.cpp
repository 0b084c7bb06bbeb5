#include "gpuherd/cluster/coordinator.hpp"

#include <algorithm>
#include <array>

#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/jobs/kernel_needs.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {
namespace {

constexpr std::uint32_t kWhole = 1000;
// As many share a device at most as a dispatcher allows by default.
constexpr std::uint32_t kLeastShare = kWhole / 16;
// A larger kernel job is split over all of a node's devices.
constexpr std::uint64_t kSmallKernelBytes = 16 * kMiB;

std::uint32_t command_weight(const CommandWork& command, std::vector<const Device*> devices) {
  if (command.gpus == 0) return kWhole;
  std::erase_if(devices, [&](const Device* device) {
    return device->view().memory_bytes < command.memory.value_or(0);
  });
  if (devices.size() < command.gpus) return 0;
  if (!command.memory) return command.gpus * kWhole;
  const std::uint64_t per_device = devices.front()->view().memory_bytes / *command.memory;
  return command.gpus * std::max(kLeastShare, static_cast<std::uint32_t>(kWhole / per_device));
}

std::uint32_t kernel_weight(const KernelWork& work, const KernelSource* source,
                            const std::vector<const Device*>& devices) {
  const KernelNeeds needs = KernelNeeds::of(source, work.api);
  const auto able = static_cast<std::uint32_t>(std::ranges::count_if(
      devices, [&](const Device* device) { return needs.view_on(*device) != nullptr; }));
  return kWhole * (work.size_hint > kSmallKernelBytes ? able : std::min(able, 1U));
}

}  // namespace

std::vector<const Device*> devices_for(const NodeOffer& node, const JobSpec& job) {
  std::vector<const Device*> found;
  if (job.devices.empty()) {
    const Purpose purpose =
        std::holds_alternative<CommandWork>(job.work) ? Purpose::programs : Purpose::kernels;
    for (const DeviceIndex index :
         first_choices(node.devices, find_devices(node.devices, {"all"}), purpose))
      found.push_back(&node.devices[index]);
  }
  for (const std::string& name : job.devices) {
    try {
      for (const DeviceIndex index : find_devices(node.devices, {name})) {
        if (std::ranges::count(found, &node.devices[index]) == 0)
          found.push_back(&node.devices[index]);
      }
    } catch (const Error&) {
      continue;  // It may be another node's.
    }
  }
  return found;
}

Coordinator::Coordinator(const Submission& submission, std::vector<NodeOffer> nodes)
    : submission_(submission), nodes_(std::move(nodes)) {
  for (const KernelSource& source : submission.kernels) kernels_[source.id()] = &source;
  for (const NodeOffer& node : nodes_) {
    devices_.push_back({kWhole * node.devices.size()});
    cores_.push_back({std::uint64_t{kWhole} * node.cpus});
    all_devices_ += node.devices.size();
  }
  for (const JobSpec& job : submission.jobs) {
    line_of_.push_back(lines_.try_emplace(demand_of(job)).first);
    outcomes_.push_back(
        {{.id = {outcomes_.size() + 1}, .name = job.name, .submitted_at = microseconds_now()}});
  }
  tally_[JobState::queued] = outcomes_.size();
}

const KernelSource* Coordinator::kernel_of(const JobSpec& job) const {
  const auto* work = std::get_if<KernelWork>(&job.work);
  return work != nullptr && work->kernel != kSquareRoot ? kernels_.at(work->kernel) : nullptr;
}

Coordinator::Demand Coordinator::demand_of(const JobSpec& job) const {
  const auto* command = std::get_if<CommandWork>(&job.work);
  Demand demand{command != nullptr && command->gpus == 0};
  for (const NodeOffer& node : nodes_) {
    const std::vector<const Device*> devices = devices_for(node, job);
    demand.weights.push_back(command != nullptr ? command_weight(*command, devices)
                                                : kernel_weight(std::get<KernelWork>(job.work),
                                                                kernel_of(job), devices));
  }
  if (std::ranges::max(demand.weights) == 0)
    fail("job \"{}\": no node has the devices that it needs", job.name);
  return demand;
}

std::vector<ClusterOutcome> Coordinator::take_outcomes() {
  for (std::size_t job = 0; job < outcomes_.size(); ++job) {
    outcomes_[job].report.description =
        shortened(describe(submission_.jobs[job]), kLongestDescription);
  }
  return std::move(outcomes_);
}

void Coordinator::set_state(JobId job, JobState state) {
  --tally_[std::exchange(outcome(job).report.state, state)];
  ++tally_[state];
}

void Coordinator::restore(JobId job, const ClusterOutcome& outcome) {
  set_state(job, JobState::succeeded);
  ClusterOutcome& own = outcomes_[job.value - 1] = outcome;
  own.report.id = job;
  own.report.name = submission_.jobs[job.value - 1].name;
}

void Coordinator::begin() {
  const auto unfinished = [&](JobId job) { return !is_finished(outcome(job).report.state); };
  for (JobId job{1}; job.value <= outcomes_.size(); ++job) {
    if (!unfinished(job)) continue;
    JobRanges after;
    for (const Dependency& dependency : submission_.jobs[job.value - 1].after) {
      const auto& [first, last] = std::get<Siblings>(dependency);
      after.push_back({{first + 1}, {last + 1}});
    }
    if (!dependencies_.add(job, merge_ranges(std::move(after)), unfinished)) make_ready(job);
  }
}

void Coordinator::make_ready(JobId job) {
  line_of_[job.value - 1]->second.emplace(-std::int64_t{submission_.jobs[job.value - 1].priority},
                                          job);
}

std::vector<Coordinator::Start> Coordinator::decide() {
  std::vector<Start> starts;
  while (start_next(starts)) continue;
  return starts;
}

bool Coordinator::start_next(std::vector<Start>& starts) {
  std::vector<Lines::iterator> waiting;
  for (auto line = lines_.begin(); line != lines_.end(); ++line) {
    if (!line->second.empty()) waiting.push_back(line);
  }
  std::ranges::sort(waiting, {}, [](Lines::iterator line) { return *line->second.begin(); });

  std::set<const Pool*> claimed;
  for (const Lines::iterator& line : waiting) {
    const Demand& demand = line->first;
    std::optional<std::size_t> best;
    const auto fill = [&](std::size_t node) {
      const Pool& pool = pool_for(demand, node);
      return static_cast<double>(pool.load + demand.weights[node]) /
             static_cast<double>(pool.capacity);
    };
    for (std::size_t node = 0; node < nodes_.size(); ++node) {
      if (demand.weights[node] == 0 || claimed.contains(&pool_for(demand, node))) continue;
      if (!best || fill(node) < fill(*best)) best = node;
    }
    if (!best) continue;
    // While there is plenty to do, a node holds one job more than it can run, which hides the round
    // trip. Near the end that job might sit there while another node idles.
    const std::uint64_t spare = line->second.size() > 2 * all_devices_ ? kWhole : 0;
    Pool& pool = pool_for(demand, *best);
    if (pool.load + demand.weights[*best] > pool.capacity + spare) {
      claimed.insert(&pool);
      continue;
    }
    const JobId job = line->second.extract(line->second.begin()).value().second;
    pool.load += demand.weights[*best];
    set_state(job, JobState::running);
    starts.push_back({*best, job, ++outcome(job).report.attempts});
    return true;
  }
  return false;
}

std::vector<JobId> Coordinator::on_attempt_ended(std::size_t node, JobReport report) {
  const JobId job = report.id;
  const JobSpec& spec = submission_.jobs[job.value - 1];
  const Demand& demand = line_of_[job.value - 1]->first;
  pool_for(demand, node).load -= demand.weights[node];

  ClusterOutcome& own = outcome(job);
  report.attempts = own.report.attempts;
  report.submitted_at = own.report.submitted_at;
  report.name = spec.name;
  const bool again = report.state == JobState::failed && report.attempts <= spec.retries;
  set_state(job, again ? JobState::queued : report.state);
  if (again) {
    make_ready(job);
    return {};
  }
  own.report = std::move(report);
  own.host = nodes_[node].host;

  std::vector<JobId> ended{job};
  for (std::size_t i = 0; i < ended.size(); ++i) {
    const bool succeeded = outcome(ended[i]).report.state == JobState::succeeded;
    for (const JobId waiter : dependencies_.on_ended(ended[i], succeeded)) {
      if (succeeded) {
        make_ready(waiter);
        continue;
      }
      set_state(waiter, JobState::skipped);
      outcome(waiter).report.reason = why_skipped(ended[i]);
      ended.push_back(waiter);
    }
  }
  return ended;
}

}  // namespace gpuherd
