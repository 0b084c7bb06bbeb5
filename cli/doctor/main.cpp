#include <future>

#include <fmt/core.h>

#include "gpuherd/cli/doctor/drivers.hpp"
#include "gpuherd/cli/doctor/kernel_checks.hpp"
#include "gpuherd/cli/doctor/process_checks.hpp"
#include "gpuherd/cli/doctor/system.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/hosts/host_protocol.hpp"
#include "gpuherd/hosts/remote_program.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {
namespace {

// The others are left alone, since a check would have to wait for them.
std::vector<Device> idle_devices(const Overview& overview, const Inventory& visible,
                                 Findings& findings) {
  std::vector<Device> idle;
  for (const DeviceStatus& status : overview.devices) {
    if (!status.host.empty() ||
        std::ranges::count(visible.devices, status.device.id, &Device::id) == 0)
      continue;
    if (!status.set_aside.empty()) {
      findings.fault(status.device.id, "it is set aside: " + status.set_aside);
    } else if (overview.paused || status.state() != "idle" || status.foreign_bytes > kGiB) {
      findings.note(status.device.id,
                    fmt::format("not tried, as it is {}",
                                overview.paused || status.paused ? "paused" : "busy"));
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
  if (!is_long) return;
  if (able.size() > 1) kernels.check_split(able);
  if (able.size() > 2) kernels.check_halos("all devices", able);
  std::vector<Device> sound = idle;
  std::erase_if(sound, [&](const Device& device) {
    return findings.has_fault_of(device.id) || !device.view().runs_kernels();
  });
  if (!sound.empty()) check_packing(queue, sound, findings);
  check_ranks(idle, findings);
}

// Returns the queue's hosts.
std::vector<HostStatus> check_this_host(bool is_long, Findings& findings) try {
  const StateFolder folder = StateFolder::from_environment();
  if (!check_kernel(findings) || !check_state_folder(folder, findings)) return {};
  check_lingering(findings);
  check_arbiter(findings);
  check_other_versions(findings);
  const Inventory inventory =
      discover_devices(Environment::current(), load_settings(folder.settings()).probe_timeout);
  check_drivers(inventory, findings);

  Queue queue(folder);
  const Overview overview = queue.overview({}, 0);
  for (const std::string& problem : overview.problems) {
    const auto is_of_host = [&](const HostStatus& host) {
      return problem.starts_with(host.name + " ");
    };
    if (std::ranges::none_of(overview.hosts, is_of_host)) findings.note("queue", problem);
  }
  if (inventory.devices.empty())
    findings.add({overview.hosts.empty() ? Finding::Level::fault : Finding::Level::note, "devices",
                  kNoDeviceFound});
  const std::vector<Device> idle = idle_devices(overview, inventory, findings);
  // Without the arbiter's grants, no job would start.
  if (!findings.has_fault_of("arbiter")) check_devices(queue, idle, is_long, findings);
  return overview.hosts;
} catch (const Error& error) {
  findings.fault("queue", error.what());
  return {};
}

// A reason may name addresses and users, so a report for others goes without.
void check_hosts(const std::vector<HostStatus>& hosts, bool is_long, Findings& findings) {
  if (hosts.empty()) return;
  std::map<std::string, std::future<ToolOutput>> visits;
  for (const HostRecord& record :
       decode<HostRecords>(read_file(StateFolder::from_environment().hosts(), kMaxMessageBytes))
           .hosts) {
    if (record.entry.kind != HostEntry::Kind::ssh) continue;
    const ToolCall call{
        ssh_to_agent(record.entry, {"gpuherd-doctor", is_long ? "long-findings" : "findings"}),
        record.entry.environment};
    visits[record.entry.name] = std::async(std::launch::async, try_tool, call);
  }
  for (const HostStatus& host : hosts) {
    std::string problem = host.state == HostStatus::State::unreachable ? host.reason : "";
    if (const auto visit = visits.find(host.name); visit != visits.end()) {
      try {
        const ToolOutput output = visit->second.get();
        if (findings.add_lines(output.text, host.name)) continue;
        if (problem.empty())
          problem = output.complaint.empty()
                        ? "it has another version of gpuherd; `gpuherd hosts add` it again"
                        : output.complaint;
      } catch (const Error& error) {
        problem = error.what();
      }
    }
    findings.add(
        problem.empty()
            ? Finding{Finding::Level::ok, "Slurm", "it takes requests", host.name}
            : Finding{Finding::Level::note, "link",
                      "it cannot be used: " + (is_long ? "`gpuherd hosts` says why" : problem),
                      host.name});
  }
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
