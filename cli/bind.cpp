// The program gpuherd-bind.
#include <algorithm>

#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/client/output/table.hpp"
#include "gpuherd/cluster/binding.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::int64_t kMostRanks = 65'536;

Policy parse_policy(const std::string& name) {
  const std::vector<std::string> names{"round-robin", "block", "spread"};
  const auto found = std::ranges::find(names, to_lower(name));
  if (found == names.end()) fail("there is no policy \"{}\"{}", name, suggest(name, names));
  return static_cast<Policy>(found - names.begin());
}

std::vector<std::string> device_ids(const RankPlacement& placement) {
  std::vector<std::string> ids(placement.devices.size());
  std::ranges::transform(placement.devices, ids.begin(), &Device::id);
  return ids;
}

void print_plan(const std::vector<RankPlacement>& plan, bool as_json) {
  Table table({">RANK", "DEVICES", "NUMA", "CPUS"});
  JsonWriter json;
  json.object([&] {
    json.key("ranks").list([&] {
      for (std::size_t rank = 0; rank < plan.size(); ++rank) {
        const RankPlacement& own = plan[rank];
        table.add({std::to_string(rank), join(device_ids(own), ","),
                   format_cpus({own.numa_nodes.begin(), own.numa_nodes.end()}),
                   format_cpus(own.cpus)});
        json.object([&] {
          json.member("local_rank", rank);
          json.member("devices", device_ids(own));
          json.member("numa_nodes", own.numa_nodes);
          json.member("cpus", format_cpus(own.cpus));
        });
      }
    });
  });
  print(as_json ? json.take() : table.text());
}

int bind_command(CommandLine& line) {
  std::optional<std::string> policy;
  std::optional<std::string> gpus;
  std::optional<std::string> ranks;
  std::optional<std::string> topology;
  std::vector<std::string> devices;
  std::optional<std::vector<std::string>> command;
  bool no_cpu_bind = false;
  bool keep_visible = false;
  bool only_own = false;
  bool plan = false;
  bool json = false;
  line.value("--policy", "P", policy, "round-robin (the default), block or spread")
      .value("--gpus", "N", gpus, "Devices per rank")
      .values("--devices", "DEVICE,...", devices, "The devices to deal out")
      .flag("--no-cpu-bind", no_cpu_bind, "Leave the binding to cores and memory alone")
      .flag("--keep-visible", keep_visible, "Hide no GPU; only set GPUHERD_DEVICES")
      .flag("--only-own", only_own, "Under torchrun too, hide the other ranks' GPUs")
      .flag("--plan", plan, "Print the mapping instead")
      .value("--ranks", "N", ranks, "For --plan: the ranks of one node")
      .value("--topology", "XML", topology, "For --plan: another machine, as hwloc describes it")
      .json(json)
      .command(command)
      .footer("  mpirun -n 8 gpuherd bind -- ./app")
      .parse();

  BindOptions options{parse_policy(policy.value_or("round-robin")),
                      std::nullopt,
                      split_commas(devices),
                      !no_cpu_bind,
                      !keep_visible,
                      false,
                      only_own};
  if (keep_visible && only_own) fail("give --keep-visible or --only-own, not both");
  if (gpus) options.gpus = parse_option("--gpus", *gpus, 1, kMaxDevices);
  if (plan) {
    if (!ranks) fail("--plan needs --ranks, the number of ranks on the node");
    const auto count = static_cast<std::uint32_t>(parse_option("--ranks", *ranks, 1, kMostRanks));
    print_plan(plan_binding(options, count, topology), json);
    return 0;
  }
  if (ranks || topology || json) fail("--ranks, --topology and --json go with --plan");
  if (!command || command->empty()) fail("give the program after \"--\", or --plan");
  try {
    replace_this_process(command->front(), *command, bind_this_rank(options).environment);
  } catch (const SpawnError& error) {
    tell(error.what());
    return error.code() == ENOENT ? 127 : 126;
  }
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) {
  using namespace gpuherd;
  return run_program(
      argc, argv,
      {{"bind", "Give this rank its GPUs and cores, then run a program", bind_command}});
}
