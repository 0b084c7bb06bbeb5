#include "gpuherd/client/connection.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <thread>

#include "gpuherd/common/devices/device_nodes.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/version.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/jobs/record_file.hpp"

namespace gpuherd {
namespace {

// Returns once a dispatcher is ready, or another one is found to hold the folder.
void start_dispatcher(const StateFolder& folder, Environment environment,
                      std::vector<std::string> arguments) {
  require_recent_kernel();
  auto [complaints, dispatchers_end] = socket_pair();
  const std::string program = helper_program("gpuherd-dispatcher");
  arguments.insert(arguments.begin(), {program, "--detach"});
  environment.set("GPUHERD_HOME", folder.path());
  const pid_t first_process = spawn({program,
                                     std::move(arguments),
                                     std::move(environment),
                                     {kNullDevice, kNullDevice, kNullDevice, dispatchers_end.get()},
                                     "",
                                     SpawnRequest::Group::own_session})
                                  .pid;
  dispatchers_end.reset();
  int status = 0;
  while (waitpid(first_process, &status, 0) < 0 && errno == EINTR) continue;
  const std::string complaint = read_to_end(complaints.get(), "the dispatcher's answer", kMiB);
  if (!complaint.empty()) throw Error(complaint);
  if (status != 0) fail("{} {}; run `gpuherd serve` to see why", program, describe_exit(status));
}

}  // namespace

bool Connection::await_news(bool is_due, int interrupt) const {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kPatience{5};
  std::array<pollfd, 2> events{{{channel.fd(), POLLIN, 0}, {interrupt, POLLIN, 0}}};
  if (is_due && on_silence != nullptr) {
    if (poll_until(events, Clock::now() + kPatience)) return events[0].revents != 0;
    const pid_t pid = own_peer(channel.fd()).value_or(0);
    on_silence(fmt::format(
        "the dispatcher (pid {0}) does not answer; still waiting, as a slow GPU driver may be the "
        "cause. If it is stuck, `kill -9 {0}` loses no job, and the next command starts another",
        pid));
  }
  while (!poll_until(events, Clock::time_point::max())) continue;
  // What has arrived comes first: after a `Stopped`, the caller must not start a dispatcher.
  return events[0].revents != 0;
}

Reply Connection::receive(bool is_due) {
  while (true) {
    if (std::optional<Reply> reply = channel.next<Reply>()) return std::move(*reply);
    if (await_news(is_due)) channel.fill(Channel::Wait::no);
  }
}

void Connection::refuse_other_devices() const {
  const std::vector<std::string> denied = denied_device_nodes();
  if (denied == welcome.denied_nodes) return;
  const auto listed = [](const std::vector<std::string>& nodes) {
    return nodes.empty() ? "no GPU" : join(nodes, ", ");
  };
  fail(
      "the dispatcher is in another device cgroup, and so has other cards: it is denied {}, and "
      "this process {}. "
      "Set GPUHERD_HOME to a folder of its own here",
      listed(welcome.denied_nodes), listed(denied));
}

void Connection::check_version() const {
  check_versions(fmt::format("{}+{}", welcome.version, welcome.protocol), exact_version(),
                 "this client");
}

std::optional<Connection> Connection::open_if_running(const StateFolder& folder) {
  Fd socket = connect_to(folder.socket());
  if (!socket) return std::nullopt;
  // Its owner would get this user's environment and commands.
  if (!own_peer(socket.get())) fail("the dispatcher at {} belongs to another user", folder.path());
  Connection connection{Channel(std::move(socket))};
  try {
    const Environment environment = with_submitters_mask(Environment::current(), folder);
    connection.channel.send(Request(Hello{kProtocolVersion, visibility_mask(environment),
                                          enclosing_job(environment, folder), version()}));
    Reply reply = connection.receive();
    if (const auto* refused = std::get_if<Refused>(&reply)) throw Error(refused->reason);
    auto* welcome = std::get_if<Welcome>(&reply);
    if (welcome == nullptr) return std::nullopt;  // It is just stopping.
    connection.welcome = std::move(*welcome);
    return connection;
  } catch (const Disconnected&) {
    return std::nullopt;
  }
}

std::optional<Connection> Connection::open_to_end_commands(const StateFolder& folder) {
  if (std::optional<Connection> running = open_if_running(folder)) return running;
  const auto has_keeper = [&](const std::string& name) {
    const RecordFile record(
        Fd(::open(path_under(folder.keepers(), name).c_str(), O_RDWR | O_CLOEXEC)));
    return record.fd() >= 0 && record.keeper_lives();
  };
  if (std::ranges::none_of(list_folder(folder.keepers()), has_keeper) &&
      !file_exists(folder.hosts()))
    return std::nullopt;
  return open(folder, Environment::current(), {"--to-stop"});
}

Connection Connection::open(const StateFolder& folder, const Environment& environment,
                            const std::vector<std::string>& arguments) {
  // The one that holds the folder may be on its way in or out.
  constexpr int kMostTries = 200;
  // A dispatcher started by one of its own jobs would have that job's devices, and end with it.
  const bool inside_job = enclosing_job(environment, folder) != JobId{};
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (std::optional<Connection> connection = open_if_running(folder)) {
      connection->check_version();
      connection->started_it = tries > 0;
      return std::move(*connection);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(tries));
    if (!inside_job) start_dispatcher(folder, environment, arguments);
  }
  if (inside_job)
    fail(
        "the dispatcher is down, and a job cannot start its own; `gpuherd status` from outside "
        "does");
  fail(
      "no dispatcher answers at {}; see {}. If that folder is shared between machines, give each "
      "its own GPUHERD_HOME",
      folder.socket(), folder.dispatcher_log());
}

}  // namespace gpuherd
