// `pause` and `resume`.
#include <algorithm>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/output/json_writer.hpp"
#include "gpuherd/cli/output/terminal.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

int set_paused(CommandLine& line, bool paused) {
  std::vector<std::string> names;
  bool as_json = false;
  line.operands("DEVICE", names, "An id, a UUID or an index; without any, the whole queue")
      .json(as_json)
      .parse();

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
  std::vector<std::string> devices;
  for (const DeviceStatus& status : overview.devices) {
    if (status.paused) devices.push_back(status.device.id);
  }
  if (as_json) {
    JsonWriter json;
    json.object([&] {
      json.member("paused", overview.paused);
      json.member("paused_devices", devices);
    });
    print(json.take());
  } else if (overview.paused) {
    print("the queue is paused; running jobs go on\n");
  } else {
    print(devices.empty() ? "nothing is paused\n" : "paused: " + join(devices, ", ") + '\n');
  }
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
