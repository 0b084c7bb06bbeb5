#include "gpuherd/arbiter/service.hpp"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "gpuherd/arbiter/server.hpp"
#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// Only a warning, since a directory service may be late.
void warn_of_unknown_users(const ArbiterSettings& settings) {
  std::vector<std::string> named = settings.admins;
  for (const auto& [user, weight] : settings.weights) named.push_back(user);
  for (const std::string& user : named) {
    if (!parse_digits(user) && getpwnam(user.c_str()) == nullptr)
      log("the settings name \"{}\", and there is no such user", user);
  }
}

}  // namespace

void run_arbiter(const ArbiterPlaces& places) {
  const ArbiterSettings settings = load_arbiter_settings(places.settings);
  warn_of_unknown_users(settings);
  std::signal(SIGPIPE, SIG_IGN);
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  umask(022);
  make_folder(parent_of(places.socket), 0755);
  make_folder(places.state, 0700);
  const Fd lock = open_file(places.state + "/lock", O_RDWR | O_CREAT);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0)
    fail("an arbiter is already running for {}", places.state);

  // Before the slow part, so that dispatchers wait for it and do not go on alone.
  Fd listener = listen_at(places.socket, 0666);
  const Environment environment = with_mask(Environment::current(), {});
  DeviceChoice choice = choose_devices(
      discover_machine(environment, settings.probe_timeout).machine, settings.devices);
  if (choice.devices.empty()) fail("there is no device to share; {}", join(choice.notices, "; "));
  for (const std::string& notice : choice.notices) log("{}", notice);
  log("sharing {} at {}", counted(choice.devices.size(), "device"), places.socket);
  ArbiterServer(places.state, settings, std::move(choice.devices), environment, std::move(listener))
      .run();
  log("leaving; new jobs wait for the next arbiter, or until {} is removed", places.socket);
}

}  // namespace gpuherd
