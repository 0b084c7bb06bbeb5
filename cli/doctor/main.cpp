#include <future>
#include <thread>

#include <fmt/core.h>

#include "gpuherd/cli/doctor/drivers.hpp"
#include "gpuherd/cli/doctor/kernel_checks.hpp"
#include "gpuherd/cli/doctor/process_checks.hpp"
#include "gpuherd/cli/doctor/system.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/hosts/head/slurm_calls.hpp"
#include "gpuherd/hosts/host_protocol.hpp"
#include "gpuherd/hosts/remote_program.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {
namespace {

constexpr const char* kAskWithoutLong = "`gpuherd doctor` without --long says why";

void check_mask(const Discovery& devices, Findings& findings) {
  const auto is_gpu = [](const Device& device) { return !device.is_cpu(); };
  const auto all = std::ranges::count_if(devices.machine.devices, is_gpu);
  const auto seen = std::ranges::count_if(devices.visible.devices, is_gpu);
  if (seen >= all) return;
  findings.add({seen == 0 ? Finding::Level::fault : Finding::Level::note, "mask",
                fmt::format("{} hides {} of {}, which jobs from this shell do not get",
                            join(visibility_mask(Environment::current()).entries, " "), all - seen,
                            counted(static_cast<std::uint64_t>(all), "GPU"))});
}

void check_queues_devices(const Overview& overview, const Discovery& discovery,
                          Findings& findings) {
  bool has_one = false;
  for (const Device& device : discovery.visible.devices) {
    if (!device.is_usable()) continue;
    const bool is_known = std::ranges::any_of(overview.devices, [&](const DeviceStatus& status) {
      return status.host.empty() && status.device.id == device.id;
    });
    if (!is_known && !device.is_cpu())
      findings.note(device.id,
                    "the dispatcher does not use it; see the setting `devices`, or have it look "
                    "again with `gpuherd stop`");
    has_one |= is_known;
  }
  if (!has_one)
    findings.add({overview.hosts.empty() ? Finding::Level::fault : Finding::Level::note, "devices",
                  discovery.machine.devices.empty() ? kNoDeviceFound
                                                    : "none can take a job from this shell"});
}

// A request to a dispatcher that is stopped would wait for ever.
Overview overview_within(const StateFolder& folder, std::chrono::milliseconds limit) {
  std::packaged_task<Overview()> request([folder] { return Queue(folder).overview({}, 0); });
  std::future<Overview> answer = request.get_future();
  std::thread(std::move(request)).detach();
  if (answer.wait_for(limit) != std::future_status::ready)
    fail("the dispatcher does not answer within {}; it may be stopped, or its disk may hang",
         format_duration(limit));
  return answer.get();
}

// The others are left alone, since a check would have to wait for them.
std::vector<Device> idle_devices(const Overview& overview, const Inventory& visible, bool is_long,
                                 Findings& findings) {
  if (overview.paused) {
    findings.note("queue", "it is paused, so no device is tried; `gpuherd resume` lets it go on");
    return {};
  }
  std::vector<Device> idle;
  for (const DeviceStatus& status : overview.devices) {
    if (!status.host.empty() ||
        std::ranges::count(visible.devices, status.device.id, &Device::id) == 0)
      continue;
    if (!status.set_aside.empty()) {
      // The reason may quote a job.
      findings.fault(status.device.id,
                     "it is set aside: " + (is_long ? kAskWithoutLong : status.set_aside));
    } else if (status.state() != "idle" || status.foreign_bytes > kGiB) {
      findings.note(status.device.id,
                    fmt::format("not tried, as it is {}", status.paused ? "paused" : "busy"));
    } else {
      idle.push_back(status.device);
    }
  }
  return idle;
}

void check_devices(Queue& queue, const std::vector<Device>& idle, bool is_long,
                   Findings& findings) {
  if (idle.empty()) return;
  KernelChecks kernels(queue, findings);
  std::vector<Device> able;
  std::ranges::copy_if(idle, std::back_inserter(able),
                       [&](const Device& device) { return kernels.check_device(device); });
  for (auto one = able.begin(); one != able.end(); ++one) {
    for (auto other = std::next(one); other != able.end(); ++other)
      kernels.check_halos(one->id + " and " + other->id, {*one, *other});
  }
  const auto first = std::ranges::find_if(
      idle, [&](const Device& device) { return !findings.has_fault_of(device.id); });
  if (first != idle.end()) {
    check_command(queue, *first, findings);
    if (first->view().api == Api::cuda && !findings.has(Finding::Level::note, "MPS"))
      check_mps(queue, *first, findings);
  }
  if (!is_long) return;
  if (able.size() > 1) kernels.check_split(able);
  if (able.size() > 2) kernels.check_halos("all devices", able);
  // An integrated GPU beside NVIDIA's cards could run neither under MPS nor as a rank.
  std::vector<Device> cards = idle;
  std::erase_if(cards, [](const Device& device) { return device.view().api != Api::cuda; });
  std::vector<Device> sound = cards.empty() ? idle : cards;
  std::erase_if(sound, [&](const Device& device) {
    return findings.has_fault_of(device.id) || !device.view().runs_kernels();
  });
  check_packing(queue, sound, findings);
  if (!cards.empty()) check_ranks(cards, findings);
}

// Returns the queue's hosts.
std::vector<HostStatus> check_this_host(bool is_long, Findings& findings) try {
  const StateFolder folder = StateFolder::from_environment();
  if (!check_kernel(findings) || !check_state_folder(folder, findings)) return {};
  check_lingering(findings);
  check_arbiter(findings);
  check_other_versions(findings);
  const auto probe_timeout = load_settings(folder.settings()).probe_timeout;
  const Discovery discovery = discover_machine(Environment::current(), probe_timeout);
  const Inventory& inventory = discovery.visible;
  check_mask(discovery, findings);
  check_drivers(inventory, findings);

  const Overview overview = overview_within(folder, probe_timeout + std::chrono::seconds(10));
  Queue queue(folder);
  for (const std::string& problem : overview.problems) {
    const auto is_of_host = [&](const HostStatus& host) {
      return problem.starts_with(host.name + " ");
    };
    if (std::ranges::none_of(overview.hosts, is_of_host)) findings.note("queue", problem);
  }
  check_queues_devices(overview, discovery, findings);
  const std::vector<Device> idle = idle_devices(overview, inventory, is_long, findings);
  // Without the arbiter's grants, no job would start.
  if (!findings.has_fault_of("arbiter")) check_devices(queue, idle, is_long, findings);
  return overview.hosts;
} catch (const Error& error) {
  findings.fault("queue", error.what());
  return {};
}

// Returns why the host could not be checked, if so.
std::string check_host(const HostEntry& host, bool is_long, Findings& findings) try {
  // The checks may take minutes, so a silent host is found by a short question.
  const std::string answer = run_tool({.words = ssh_to_agent(host, {"true"}),
                                       .environment = host.environment,
                                       .limit = std::chrono::seconds(30)});
  if (answer.find(trim(kNoAgentLine)) != std::string::npos)
    return "it has another version of gpuherd; `gpuherd hosts add` it again";
  const std::string text =
      run_tool({ssh_to_agent(host, {"gpuherd-doctor", is_long ? "long-findings" : "findings"}),
                host.environment});
  return findings.add_lines(text, host.name) ? "" : "its login runs no command";
} catch (const Error& error) {
  return error.what();
}

std::string check_slurm(const HostEntry& pool, Findings& findings) try {
  SlurmCalls(pool, "doctor", StateFolder::from_environment().allocations()).check();
  findings.add({Finding::Level::ok, "Slurm", "it takes requests", pool.name});
  return "";
} catch (const Error& error) {
  return error.what();
}

void check_hosts(const std::vector<HostStatus>& hosts, bool is_long, Findings& findings) {
  if (hosts.empty()) return;
  std::map<std::string, Findings> found;
  std::map<std::string, std::future<std::string>> visits;
  for (const HostRecord& record :
       decode<HostRecords>(read_file(StateFolder::from_environment().hosts(), kMaxMessageBytes))
           .hosts) {
    if (record.entry.kind == HostEntry::Kind::ssh)
      visits[record.entry.name] = std::async(std::launch::async, check_host, record.entry, is_long,
                                             std::ref(found[record.entry.name]));
    if (record.entry.kind == HostEntry::Kind::slurm)
      visits[record.entry.name] = std::async(std::launch::async, check_slurm, record.entry,
                                             std::ref(found[record.entry.name]));
  }
  bool has_usable_host = false;
  for (const HostStatus& host : hosts) {
    const auto visit = visits.find(host.name);
    std::string problem = visit != visits.end() ? visit->second.get() : "";
    if (host.state == HostStatus::State::unreachable) problem = host.reason;
    if (visit != visits.end()) findings.add_all(found.at(host.name));
    if (!problem.empty()) {
      // A reason may name addresses and users.
      findings.add({Finding::Level::note, "link",
                    "it cannot be used: " + (is_long ? kAskWithoutLong : problem), host.name});
    }
    has_usable_host |= problem.empty();
  }
  if (!has_usable_host && findings.has(Finding::Level::note, "devices"))
    findings.fault("hosts", "none can be used, so no job can run");
}

int doctor_command(CommandLine& line) {
  bool is_long = false;
  bool json = false;
  line.flag("--long", is_long, "Also use all devices together, and leave out private data")
      .json(json)
      .parse();
  Findings findings;
  check_hosts(check_this_host(is_long, findings), is_long, findings);
  if (is_long) findings.anonymize();
  print(json ? findings.json() : findings.table());
  return findings.has_fault() ? kExitJobFailed : 0;
}

template <bool IsLong>
int findings_command(CommandLine& line) {
  line.parse();
  Findings findings;
  check_this_host(IsLong, findings);
  if (IsLong) findings.anonymize();
  print(findings.lines());
  return 0;
}

}  // namespace

}  // namespace gpuherd

int main(int argc, char** argv) {
  using namespace gpuherd;
  return run_program(
      argc, argv,
      {{"doctor", "Check this machine and the hosts", doctor_command},
       {"findings", "Check this machine for another's doctor", findings_command<false>},
       {"long-findings", "The same, as --long does", findings_command<true>}});
}
