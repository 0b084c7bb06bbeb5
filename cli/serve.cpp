#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

int serve_command(CommandLine& line) {
  std::vector<std::string> devices;
  bool replace = false;
  line.values("--devices", "all|DEVICE,...", devices, "The devices to use")
      .flag("--replace", replace, "Take over from a dispatcher that is running")
      .parse();

  std::vector<std::string> arguments = split_commas(devices);
  if (replace) arguments.emplace_back("--replace");
  arguments.insert(arguments.begin(), helper_program("gpuherd-dispatcher"));
  replace_this_process(arguments[0], arguments, Environment::current());
}

}  // namespace gpuherd
