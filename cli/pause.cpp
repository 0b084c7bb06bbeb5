// `pause` and `resume`.
#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/output/json_writer.hpp"
#include "gpuherd/cli/output/terminal.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

int set_paused(const Call& call, bool paused) {
  Queue queue;
  queue.set_paused(paused, split_commas(call.operands));
  const Overview overview = queue.overview({}, 0);
  std::vector<std::string> devices;
  for (const DeviceStatus& status : overview.devices) {
    if (status.paused) devices.push_back(status.device.id);
  }
  if (call.json) {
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

int pause_command(const Call& call) {
  return set_paused(call, true);
}

int resume_command(const Call& call) {
  return set_paused(call, false);
}

}  // namespace gpuherd
