#include "gpuherd/agent/process/wardens.hpp"

#include "gpuherd/agent/mps/control.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"
#include "gpuherd/model/protocols/version_check.hpp"

namespace gpuherd {

Wardens::Wardens(const Setup& setup, EventLoop& loop)
    : setup_(setup),
      loop_(loop),
      has_program_(find_program(kMpsControl, setup.environment, "/").has_value()) {
  sweep();
}

std::string Wardens::why_no_server(const Device& device) const {
  if (device.is_cpu() || device.view().vendor != Vendor::nvidia || !device.uuid)
    return device.id + " is not an NVIDIA GPU";
  // The server would keep out every job that is not its client.
  if (device.view().exclusive) return device.id + " is in exclusive-process mode";
  return has_program_ ? "" : std::string(kMpsControl) + " is not in the dispatcher's PATH";
}

std::string Wardens::prepare(RunCommand& command, const Start& order,
                             const Allocation& allocation) {
  if (order.slot.devices.empty() || order.reused != AllocationId{}) return "";
  const Device& device = setup_.devices[order.slot.devices[0]];
  const Environment& variables = command.environment;
  const std::string theirs = variables.get(kMpsPipeVariable).value_or("/tmp/nvidia-mps");
  const bool is_in_engine = command.container && command.container->image.needs_removal();
  // CUDA joins an administrator's server by itself, whatever the job has asked for.
  if (device.view().vendor == Vendor::nvidia && !is_in_engine && mps_daemon_in(theirs)) {
    const std::string logs =
        variables.get("CUDA_MPS_LOG_DIRECTORY").value_or("/var/log/nvidia-mps");
    const bool may_share = order.slot.memory || allocation.packed_family != 0;
    command.mps = {
        .warden = may_share ? warden_for({"watch", theirs, logs + "/server.log"}, device) : "",
        .pipe_folder = theirs};
  } else if (!order.uses_mps) {
    return "";
  } else if (command.container) {
    return "it runs in a container";
  } else if (std::string why = why_no_server(device); !why.empty()) {
    return why;
  } else {
    command.mps = {.warden = warden_for({"run", setup_.folder.mps(), device.identity()}, device),
                   .is_own_server = true};
  }
  command.mps->card = device.identity();
  return "";
}

std::string Wardens::warden_for(const std::vector<std::string>& arguments, const Device& device) {
  const std::string name = digest(exact_version() + device.identity() + join(arguments, "\n"));
  const std::string socket = path_under(setup_.folder.mps(), name.substr(0, 16));
  // One that is about to leave takes this as a reason to stay.
  if (connect_at_once(socket)) return socket;
  make_folder(setup_.folder.mps(), 0700);
  start(arguments, listen_at(socket).get());
  return socket;
}

void Wardens::start(std::vector<std::string> arguments, int listener) {
  const auto helper = helpers_.emplace(helpers_.end());
  helper->emplace(
      loop_,
      Helper::Options{"gpuherd-warden", std::move(arguments), setup_.environment, listener, true},
      [](Channel& /*channel*/) { return false; },
      [this, helper, listener](int status) {
        if (status != 0 && listener != kNullDevice) sweep();
        helpers_.erase(helper);
      });
}

void Wardens::sweep() try {
  if (!list_folder(setup_.folder.mps()).empty()) start({"sweep", setup_.folder.mps()}, kNullDevice);
} catch (const Error& error) {
  log("cannot look for MPS servers that are left over: {}", error.what());
}

}  // namespace gpuherd
