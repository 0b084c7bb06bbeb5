#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/common/places.hpp"
#include "gpuherd/common/posix/process.hpp"

namespace gpuherd {

int serve_command(const Call& call) {
  std::vector<std::string> arguments = split_commas(call.job.devices);
  if (call.replace) arguments.emplace_back("--replace");
  arguments.insert(arguments.begin(), helper_program("gpuherd-dispatcher"));
  replace_this_process(arguments[0], arguments, Environment::current());
}

}  // namespace gpuherd
