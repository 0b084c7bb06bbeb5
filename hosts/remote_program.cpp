#include "gpuherd/hosts/remote_program.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/hosts/host_protocol.hpp"
#include "gpuherd/model/protocols/version_check.hpp"

namespace gpuherd {
namespace {

using Words = std::vector<std::string>;

// From the home folder, where ssh starts a command. Machines of two kinds may share that.
std::string installation() {
  return fmt::format(".local/share/gpuherd/{}-$(uname -m)", exact_version());
}

// The login shell may be any, so it is only asked to start sh.
Words ssh_call(const HostEntry& host, const std::string& script, Words arguments) {
  // Of two equal options ssh takes the first, and these are not the user's to change.
  Words words{"ssh",
              "-T",
              "-oBatchMode=yes",
              "-oClearAllForwardings=yes",
              "-oRemoteCommand=none",
              "-oForwardX11=no"};
  words.insert(words.end(), host.options.begin(), host.options.end());
  arguments.insert(arguments.begin(), {"sh", "-c", script, "sh"});
  words.insert(words.end(), {"-oConnectTimeout=20", "--", host.name, shell_line(arguments)});
  return words;
}

}  // namespace

std::vector<std::string> ssh_to_agent(const HostEntry& host,
                                      const std::vector<std::string>& command) {
  Words programs{host.program.starts_with("~/") ? "." + host.program.substr(1) : host.program};
  std::string installed;
  if (host.program.empty()) {
    programs = {helper_program("gpuherd-agent"), "gpuherd", ".local/bin/gpuherd"};
    installed = fmt::format(R"("{}/gpuherd-agent")", installation());
  }
  return ssh_call(
      host,
      fmt::format(
          R"(for p in {} "$@"; do "$p" agent --is {} </dev/null >/dev/null 2>&1 && exec "$p" agent {}; done; echo {})",
          installed, shell_word(exact_version()),
          command.empty() ? "" : "-- " + shell_line(command), trim(kNoAgentLine)),
      std::move(programs));
}

void install_on(const HostEntry& host) {
  ToolCall pack{{"tar", "-czhf-", "--exclude=__pycache__", "--exclude=_native.*"},
                Environment::current(),
                parent_of(helper_program("gpuherd-agent"))};
  for (const char* name : {"agent", "bind", "call", "checkpoint", "dispatcher", "doctor", "keeper",
                           "meet", "monitor", "warden", "worker"})
    pack.words.push_back(fmt::format("gpuherd-{}", name));
  pack.words.emplace_back("python");
  if (file_exists(pack.folder + "/lib")) pack.words.emplace_back("lib");
  const std::string script = fmt::format(
      R"(to={}; mkdir -p "$to.$$" && tar -xzf- -C "$to.$$" && "$to.$$/gpuherd-agent" agent --is {} && "$to.$$/gpuherd-dispatcher" --runs && {{ [ -e "$to" ] || mv "$to.$$" "$to"; }}; code=$?; rm -rf "$to.$$"; exit $code)",
      installation(), shell_word(exact_version()));
  const ToolOutput output = try_tool({.words = ssh_call(host, script, {}),
                                      .environment = host.environment,
                                      .input = run_tool(pack)});
  if (output.wait_status != 0)
    fail(
        "this gpuherd cannot be put on {} ({}). Install gpuherd {} there, as with pip, and give "
        "its path with --program",
        host.name, output.complaint, split(exact_version(), '+').front());
}

}  // namespace gpuherd
