// gpuherd-warden: the dispatcher starts it; it is not meant to be run by hand.
#include <csignal>
#include <cstdio>

#include "gpuherd/agent/mps/own_server.hpp"
#include "gpuherd/agent/mps/warden.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/wire/helper_descriptors.hpp"

namespace gpuherd {
namespace {

void watch(Warden::Server server) {
  if (server.problem.empty() && !MpsControl(server.pipe_folder).clients())
    server.problem = "its control daemon cannot list and terminate clients";
  Warden(Fd(kSecondDescriptor), server).serve();
}

void run_own_server(const std::string& records, const std::string& card) {
  std::optional<OwnServer> own;
  try {
    own.emplace(records, card);
  } catch (const Error& error) {
    return watch({.problem = error.what()});
  }
  watch({.pipe_folder = own->folder(), .log = own->folder() + "/server.log"});
}

void run(const std::vector<std::string>& words) {
  // It leaves when its jobs have, and they need it to be ended properly.
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGPIPE}) std::signal(signal, SIG_IGN);
  if (words.size() == 3 && words[0] == "run") return run_own_server(words[1], words[2]);
  if (words.size() == 3 && words[0] == "watch") return watch({words[1], words[2]});
  if (words.size() == 2 && words[0] == "sweep") return OwnServer::sweep(words[1]);
  fail("this is a helper; run `gpuherd` instead");
}

}  // namespace

}  // namespace gpuherd

int main(int argc, char** argv) try {
  gpuherd::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpuherd-warden: %s\n", error.what());
  return 2;
}
