#include <unistd.h>

#include <csignal>

#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/hosts/agent/holder.hpp"
#include "gpuherd/hosts/agent/host_agent.hpp"
#include "gpuherd/hosts/login.hpp"

namespace gpuherd {
namespace {

// The agent is never destroyed: a background thread may be stuck in a file system.
[[noreturn]] void serve(std::optional<AllocationFolder> allocation, bool has_ended) {
  std::signal(SIGPIPE, SIG_IGN);
  HostAgent agent(std::move(allocation), has_ended);
  try {
    agent.serve();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    _exit(1);
  }
  _exit(0);
}

int agent_command(CommandLine& line) {
  std::optional<std::string> version;
  std::optional<std::string> held;
  std::optional<std::string> inside;
  std::optional<std::string> ended;
  std::optional<std::vector<std::string>> command;
  bool is_logged_in = false;
  line.value("--is", "VERSION", version, "Only exit with 0 if it is of this version")
      .value("--hold", "FOLDER", held, "Keep a dispatcher for this Slurm allocation")
      .value("--in", "FOLDER", inside, "Serve that allocation's dispatcher")
      .value("--after", "FOLDER", ended, "Tell what an allocation has left there")
      .flag("--logged-in", is_logged_in, "Keep the variables as they are")
      .command(command)
      .parse();
  if (version) return *version == exact_version() ? 0 : 1;
  if (held) {
    hold_allocation(AllocationFolder(*held));
    return 0;
  }
  if (inside || ended) serve(AllocationFolder(inside ? *inside : *ended), ended.has_value());
  if (is_logged_in) serve(std::nullopt, false);
  if (!command) command = {real_path("/proc/self/exe"), "agent", "--logged-in"};
  if (command->at(0) == "gpuherd-doctor") command->at(0) = helper_program(command->at(0));
  replace_this_process(command->at(0), *command, login_environment());
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) {
  using namespace gpuherd;
  return run_program(argc, argv, {{"agent", "Run another host's jobs here", agent_command}});
}
