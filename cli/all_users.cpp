#include "gpuherd/cli/all_users.hpp"

#include <algorithm>

#include "gpuherd/client/output/table.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/model/jobs/report.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {
namespace {

template <class Answer>
Answer exchange(const ArbiterRequest& request) {
  constexpr std::chrono::seconds kPatience{30};
  const std::string path = ArbiterPlaces::from_environment().socket;
  Fd socket = connect_at_once(path);
  if (!socket && file_exists(path)) fail("the arbiter at {} is down", path);
  if (!socket)
    fail(
        "there is no arbiter at {}; an administrator starts one with `systemctl enable --now "
        "gpuherd-arbiter`",
        path);
  Channel channel(std::move(socket));
  channel.queue(request);
  try {
    channel.flush(Channel::Wait::no);
  } catch (const Disconnected&) {
    // Its refusal can still be read.
    std::ignore = channel.fill(Channel::Wait::no);
  }
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (true) {
    if (std::optional<ArbiterReply> reply = channel.next<ArbiterReply>()) {
      if (const auto* refusal = std::get_if<ArbiterRefusal>(&*reply)) throw Error(refusal->reason);
      if (auto* answer = std::get_if<Answer>(&*reply)) return std::move(*answer);
    }
    pollfd readable{channel.fd(), POLLIN, 0};
    if (!poll_until({&readable, 1}, deadline)) fail("the arbiter at {} does not answer", path);
    channel.fill(Channel::Wait::no);
  }
}

std::string detail_of(const Holder& holder) {
  if (holder.outside_pid) return fmt::format("outside gpuherd, pid {}", *holder.outside_pid);
  return holder.is_suspended ? "suspended" : "";
}

std::string load_of(const Holder& holder) {
  return holder.load_percent ? fmt::format("{}%", *holder.load_percent) : "";
}

}  // namespace

MachineStatus ask_arbiter(const GetMachine& request) {
  return exchange<MachineStatus>(request);
}

MachineStatus ask_arbiter(const PauseForAll& request) {
  return exchange<MachineStatus>(request);
}

UsageReport ask_arbiter(const GetUsage& request) {
  return exchange<UsageReport>(request);
}

std::string machine_tables(const MachineStatus& machine, std::size_t columns) {
  Table holders({"DEVICE", "JOB", "USER", ">SINCE", ">MEMORY", ">LOAD", "DETAIL"});
  for (const SharedDevice& device : machine.devices) {
    if (const std::optional<std::string>& reason = device.pause_reason)
      holders.add({device.id,
                   "",
                   "",
                   "",
                   "",
                   "",
                   {"paused" + (reason->empty() ? "" : ": " + *reason), Style::yellow}});
    if (!device.pause_reason && device.holders.empty())
      holders.add({device.id, "", "", "", "", "", "free"});
    for (const Holder& holder : device.holders) {
      const std::chrono::microseconds held(
          std::max<std::int64_t>(microseconds_now() - holder.since, 0));
      holders.add({device.id, holder.name, holder.user, format_duration(held),
                   holder.memory ? format_size(*holder.memory) : "all", load_of(holder),
                   detail_of(holder)});
    }
  }
  Table users({">UID", "USER", ">RUNNING", ">QUEUED", ">RECENT USE", "WHY THEY WAIT"});
  for (const UserStatus& user : machine.users)
    users.add(
        {std::to_string(user.uid), user.user, with_commas(user.running), with_commas(user.queued),
         user.recent_seconds > 0 ? format_duration(std::chrono::seconds(user.recent_seconds)) : "",
         user.reason});
  return holders.text_within(columns) + '\n' +
         (users.empty() ? "" : users.text_within(columns) + '\n');
}

void write_holders(JsonWriter& json, const MachineStatus& machine, const Device& device) {
  const auto found = std::ranges::find(machine.devices, device.identity(), &SharedDevice::identity);
  const SharedDevice shared = found != machine.devices.end() ? *found : SharedDevice{};
  json.member("pause_reason", shared.pause_reason);
  json.key("holders").list([&] {
    for (const Holder& holder : shared.holders) {
      json.object([&] {
        json.member("user", holder.user);
        json.member("uid", holder.uid);
        json.member("name", holder.name);
        json.member("since", static_cast<double>(holder.since) / 1e6);
        json.member("memory_bytes", holder.memory);
        json.member("load_percent", holder.load_percent);
        json.member("suspended", holder.is_suspended);
        json.member("outside_pid", holder.outside_pid);
      });
    }
  });
}

void write_users(JsonWriter& json, const MachineStatus& machine) {
  json.key("users").list([&] {
    for (const UserStatus& user : machine.users) {
      json.object([&] {
        json.member("user", user.user);
        json.member("uid", user.uid);
        json.member("running", user.running);
        json.member("queued", user.queued);
        json.member("recent_gpu_seconds", user.recent_seconds);
        json.member("reason", unless_empty(user.reason));
      });
    }
  });
}

}  // namespace gpuherd
