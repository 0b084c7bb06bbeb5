#include "gpuherd/agent/node/agent.hpp"

#include "gpuherd/common/devices/identity.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/process_limits.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

std::shared_ptr<const NodeSpec> spec_of(const Setup& setup) {
  if (setup.is_head) return std::make_shared<NodeSpec>(NodeSpec{.jobs_without_device = 0});
  return std::make_shared<NodeSpec>(NodeSpec{.name = host_name(),
                                             .devices = setup.devices,
                                             .cpus = ProcessLimits::current().cpus,
                                             .ram = host_memory_bytes(),
                                             .jobs_per_device = setup.settings.jobs_per_device,
                                             .jobs_without_device = allowed_cpu_count()});
}

}  // namespace

Agent::Agent(Setup& setup, EventLoop& loop, EventSink& events, Scheduler& scheduler, Hooks hooks)
    : setup_(setup),
      scheduler_(scheduler),
      node_(scheduler.set_node(kLocalNode, spec_of(setup))),
      on_new_devices_(std::move(hooks.on_new_devices)),
      kernels_(setup, loop, events, scheduler),
      processes_(setup, loop, events, scheduler, grant_handles_,
                 [this](const RunningCommand& command) { return monitor_.bytes_of(command); }),
      monitor_(setup, loop, events, scheduler, kernels_, processes_),
      arbiter_(setup, loop, scheduler, processes_, grant_handles_, std::move(hooks.count_jobs)),
      masks_(setup, loop),
      second_look_(setup, loop, [this](DeviceChoice found) { add_devices(std::move(found)); }) {}

Runner& Agent::runner(RunnerId id) {
  if (id == kKernelRunner) return kernels_.files();
  return processes_;
}

void Agent::before_deciding() {
  monitor_.refresh();
  arbiter_.refresh();
}

void Agent::add_devices(DeviceChoice found) {
  const std::size_t before = setup_.devices.size();
  for (Device& device : found.devices) {
    if (const Device* known = find_same_card(setup_.devices, device)) {
      // The numbers that users type go by PCI order, in which a new card may come earlier.
      setup_.devices[known - setup_.devices.data()].index = device.index;
    } else {
      setup_.devices.push_back(std::move(device));
    }
  }
  setup_.first_mask = {};
  setup_.notices = std::move(found.notices);
  log("a GPU driver that had failed now answers, with {}",
      counted(setup_.devices.size() - before, "device"));
  scheduler_.set_node(kLocalNode, spec_of(setup_));
  kernels_.add_new_devices();
  monitor_.start_over();
  arbiter_.join_again();
  masks_.forget();
  on_new_devices_();
  processes_.add_new_devices();
}

DeviceStatus Agent::status_of(DeviceIndex device,
                              const std::function<JobId(WorkId)>& job_of) const {
  const ArbiterNews& news = node_.grants().news();
  DeviceStatus status{.worker_pid = kernels_.workers().pid_of(device),
                      .paused = std::ranges::count(news.paused, device) > 0,
                      .has_other_queues = std::ranges::count(news.held_by_others, device) > 0};
  const WorkerTrack& worker = kernels_.tiles().worker(device);
  for (const SentTile& sent : worker.tiles()) {
    const JobId job = job_of(sent.job);
    if (job != JobId{} && std::ranges::count(status.jobs, job) == 0) status.jobs.push_back(job);
    status.has_library_jobs |= job == JobId{} && !sent.is_warm_up() && !sent.abandoned;
  }
  status.has_library_jobs |= worker.lease().has_value();
  monitor_.describe(device, status);
  return status;
}

std::vector<std::string> Agent::problems() const {
  std::vector<std::string> problems;
  if (const std::string& shortage = node_.hold(Node::Hold::shortage); !shortage.empty())
    problems.push_back("commands are on hold: " + shortage);
  if (!node_.grants().is_up()) problems.push_back(node_.grants().news().reason);
  std::ranges::move(processes_.keepers().describe_orphans(), std::back_inserter(problems));
  return problems;
}

}  // namespace gpuherd
