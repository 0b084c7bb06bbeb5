#include "gpuherd/client/connection.hpp"

#include <sys/wait.h>

#include <thread>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/version.hpp"

namespace gpuherd {
namespace {

// Returns once a dispatcher is ready, or another one is found to hold the folder.
void start_dispatcher(const StateFolder& folder, Environment environment,
                      std::vector<std::string> arguments) {
  auto [complaints, dispatchers_end] = socket_pair();
  const std::string program = helper_program("gpuherd-dispatcher");
  arguments.insert(arguments.begin(), {program, "--detach"});
  environment.set("GPUHERD_HOME", folder.path());
  const pid_t first_process = spawn({program,
                                     std::move(arguments),
                                     std::move(environment),
                                     {kNullDevice, kNullDevice, kNullDevice, dispatchers_end.get()},
                                     "",
                                     SpawnRequest::Group::own_session});
  dispatchers_end.reset();
  int status = 0;
  while (waitpid(first_process, &status, 0) < 0 && errno == EINTR) continue;
  const std::string complaint = read_to_end(complaints.get(), "the dispatcher's answer", kMiB);
  if (!complaint.empty()) throw Error(complaint);
  if (status != 0) fail("{} {}; run `gpuherd serve` to see why", program, describe_exit(status));
}

}  // namespace

void Connection::refuse_if_older() const {
  if (welcome.protocol >= kProtocolVersion) return;
  fail(
      "the running dispatcher is gpuherd {0}, too old for this client, {1}. Run `gpuherd stop`: it "
      "keeps all jobs and leaves commands running, and the next command starts the installed "
      "version, which must be {1} or later",
      welcome.version, version());
}

std::optional<Connection> Connection::open_if_running(const StateFolder& folder) {
  Fd socket = connect_to(folder.socket());
  if (!socket) return std::nullopt;
  // Its owner would get this user's environment and commands.
  if (!own_peer(socket.get())) fail("the dispatcher at {} belongs to another user", folder.path());
  Channel channel(std::move(socket));
  try {
    channel.send(Request(Hello{kProtocolVersion, visibility_mask(Environment::current())}));
    auto reply = channel.receive<Reply>();
    if (const auto* refused = std::get_if<Refused>(&reply)) throw Error(refused->reason);
    auto* welcome = std::get_if<Welcome>(&reply);
    if (welcome == nullptr) return std::nullopt;  // It is just stopping.
    return Connection{std::move(channel), std::move(*welcome)};
  } catch (const Disconnected&) {
    return std::nullopt;
  }
}

Connection Connection::open(const StateFolder& folder, const Environment& environment,
                            const std::vector<std::string>& devices) {
  // The one that holds the folder may be on its way in or out.
  constexpr int kMostTries = 200;
  // A dispatcher started by one of its own jobs would have that job's devices, and end with it.
  const bool inside_job = environment.get("GPUHERD_JOB_QUEUE") == folder.path();
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (std::optional<Connection> connection = open_if_running(folder)) {
      connection->refuse_if_older();
      connection->started_it = tries > 0;
      return std::move(*connection);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(tries));
    if (!inside_job) start_dispatcher(folder, environment, devices);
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
