#include "gpuherd/agent/mps/control.hpp"

#include <algorithm>
#include <csignal>
#include <sstream>
#include <thread>

#include <fmt/core.h>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"

namespace gpuherd {

MpsControl::MpsControl(const std::string& pipe_folder) : variables_(Environment::current()) {
  variables_.set(kMpsPipeVariable, pipe_folder);
}

// The daemon takes one connection at a time, and turns away the others before it reads them.
std::optional<std::string> MpsControl::ask(const std::string& command) const try {
  using namespace std::chrono_literals;
  const ToolCall call{
      .words = {kMpsControl}, .environment = variables_, .input = command + "\n", .limit = 10s};
  for (const auto deadline = std::chrono::steady_clock::now() + call.limit;
       std::chrono::steady_clock::now() < deadline; std::this_thread::sleep_for(10ms)) {
    ToolOutput output = try_tool(call);
    if (output.wait_status == 0) return std::move(output.text);
    if ((output.text + output.complaint).find("Cannot send command") == std::string::npos) break;
  }
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

// The table has a row for each context, which starts with its process, its number and its server.
std::optional<std::vector<MpsControl::Client>> MpsControl::clients() const {
  const std::optional<std::string> table = ask("ps");
  if (!table || table->starts_with("Invalid")) return std::nullopt;
  std::vector<Client> found;
  for (const std::string& row : split(*table, '\n')) {
    Client client;
    int context = 0;
    if (std::istringstream(row) >> client.pid >> context >> client.server &&
        std::ranges::count(found, client.pid, &Client::pid) == 0)
      found.push_back(client);
  }
  return found;
}

bool MpsControl::is_at_fault(pid_t server) const {
  return ask(fmt::format("get_server_status {}", server)).value_or("").starts_with("FAULT");
}

bool MpsControl::terminate(Client client) const {
  return trim(ask(fmt::format("terminate_client {} {}", client.server, client.pid)).value_or("")) ==
         "0";
}

void MpsControl::quit() const {
  std::ignore = ask("quit");
}

std::optional<pid_t> mps_daemon_in(const std::string& pipe_folder) try {
  const std::string path = fmt::format("{}/{}.pid", pipe_folder, kMpsControl);
  if (!file_exists(path)) return std::nullopt;
  const auto pid = static_cast<pid_t>(parse_digits(trim(read_file(path, kKiB))).value_or(0));
  return pid > 0 && (kill(pid, 0) == 0 || errno == EPERM) ? std::optional(pid) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace gpuherd
