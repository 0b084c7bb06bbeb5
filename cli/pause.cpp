// `pause` and `resume`.
#include <algorithm>

#include "gpuherd/cli/all_users.hpp"
#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

void report(bool is_all, const std::vector<std::string>& devices, const char* whole, bool as_json) {
  if (as_json) {
    JsonWriter json;
    json.object([&] {
      json.member("paused", is_all);
      json.member("paused_devices", devices);
    });
    print(json.take());
  } else if (is_all) {
    print(fmt::format("the {} is paused; running jobs go on\n", whole));
  } else {
    print(devices.empty() ? "nothing is paused\n" : "paused: " + join(devices, ", ") + '\n');
  }
}

int set_paused_for_all(const PauseForAll& request, bool as_json) {
  const MachineStatus machine = ask_arbiter(request);
  std::vector<std::string> devices;
  for (const SharedDevice& device : machine.devices) {
    if (device.pause_reason) devices.push_back(device.id);
  }
  report(devices.size() == machine.devices.size(), devices, "machine", as_json);
  return 0;
}

int set_paused(CommandLine& line, bool paused) {
  std::vector<std::string> names;
  std::optional<std::string> reason;
  bool all_users = false;
  bool as_json = false;
  line.operands("DEVICE", names, "An id, a UUID or an index; without any, the whole queue")
      .flag("--all-users", all_users, "For the whole machine, as an administrator");
  if (paused) line.value("--reason", "TEXT", reason, "With --all-users: what everyone is told");
  line.json(as_json).parse();
  if (all_users)
    return set_paused_for_all({paused, split_commas(names), reason.value_or("")}, as_json);
  if (reason) fail("--reason is for --all-users");

  Queue queue;
  // A device's index is easily taken for a job's id.
  const auto number = std::ranges::find_if(
      names, [](const std::string& name) { return parse_range(name).has_value(); });
  try {
    queue.set_paused(paused, split_commas(names));
  } catch (const Refusal& refusal) {
    if (names.size() != 1 || !queue.has_job(names[0])) throw;
    fail("{}\nThis command is for devices; for that job, use `gpuherd {} {}`.", refusal.what(),
         paused ? "hold" : "release", shell_word(names[0]));
  }
  if (paused && number != names.end())
    tell(fmt::format(
        "paused the device {0}; to keep the job {0} from starting, use `gpuherd hold {0}`",
        *number));
  const Overview overview = queue.overview({}, 0);
  if (!paused && overview.paused)
    fail(
        "the dispatcher is draining for `gpuherd stop`, and starts nothing more; the next one, "
        "which any command then starts, will hand out work");
  std::vector<std::string> devices;
  for (const DeviceStatus& status : overview.devices) {
    if (status.paused) devices.push_back(status.device.id);
  }
  if (!paused && names.empty() && !devices.empty())
    tell("an administrator has paused these for all users; `gpuherd status --all-users` says why");
  report(overview.paused, devices, "queue", as_json);
  return 0;
}

}  // namespace

int pause_command(CommandLine& line) {
  return set_paused(line, true);
}

int resume_command(CommandLine& line) {
  return set_paused(line, false);
}

}  // namespace gpuherd
