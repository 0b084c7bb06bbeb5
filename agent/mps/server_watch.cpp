#include "gpuherd/agent/mps/server_watch.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

ServerWatch::ServerWatch(const std::string& pipe_folder, std::string log,
                         WasTerminated was_terminated)
    : control_(pipe_folder),
      pipe_folder_(pipe_folder),
      log_(std::move(log)),
      was_terminated_(std::move(was_terminated)) {
  if (struct stat status{}; stat(log_.c_str(), &status) == 0) log_read_ = status.st_size;
}

void ServerWatch::remove_keeper(pid_t keeper) {
  keepers_.erase(keeper);
  std::erase_if(clients_, [&](const auto& entry) { return entry.second.keeper == keeper; });
}

bool ServerWatch::has_client_below(pid_t keeper) const {
  return std::ranges::any_of(clients_,
                             [&](const auto& entry) { return entry.second.keeper == keeper; });
}

// A client can come and go between two lists.
bool ServerWatch::may_have_had_client_below(pid_t keeper) const {
  return (keepers_.contains(keeper) && keepers_.at(keeper)) ||
         Clock::now() < logged_at_ + std::chrono::seconds(2);
}

std::vector<pollfd> ServerWatch::events() const {
  std::vector<pollfd> events;
  events.reserve(clients_.size());
  for (const auto& [pid, client] : clients_) events.push_back({client.process.fd(), POLLIN, 0});
  return events;
}

// The server writes to it whenever a client comes or goes. It does not say how one has ended.
std::string ServerWatch::read_log() {
  const Fd log(open(log_.c_str(), O_RDONLY | O_CLOEXEC));
  const std::uint64_t size = log ? inspect(log.get()).st_size : log_read_;
  if (size == log_read_) return "";
  // The daemon may hear of a client after the log has.
  lists_due_ = 2;
  logged_at_ = Clock::now();
  const std::uint64_t from = std::min(std::exchange(log_read_, size), size);
  const std::string text = read_text_at(log.get(), std::min(size - from, kMiB), from, log_);
  return to_lower(text).find("fatal") != std::string::npos ? "there was a fatal error on the card"
                                                           : "";
}

void ServerWatch::list_clients() {
  listed_at_ = Clock::now();
  lists_due_ -= std::min(lists_due_, 1U);
  for (const MpsControl::Client listed :
       control_.clients().value_or(std::vector<MpsControl::Client>())) {
    if (clients_.contains(listed.pid)) continue;
    std::optional<ProcessEntry> above = look_up_process(listed.pid);
    while (above && !keepers_.contains(above->pid)) above = look_up_process(above->parent);
    if (!above) continue;
    keepers_[above->pid] = true;
    servers_.insert(listed.server);
    try {
      clients_.emplace(listed.pid, Client{Process(listed.pid), above->pid, listed.server,
                                          program_of(listed.pid)});
    } catch (const Error&) {
      continue;  // It has ended, and its keeper will say how.
    }
  }
}

std::string ServerWatch::look_at_clients() {
  for (auto next = clients_.begin(); next != clients_.end();) {
    const auto& [pid, client] = *next;
    const Process::Fate fate = client.process.fate();
    if (fate.wait_status && WIFSIGNALED(*fate.wait_status) && !was_terminated_(pid))
      return fmt::format("its client {} (pid {}) {}", client.program, pid,
                         describe_exit(*fate.wait_status));
    if (!fate.has_ended && kill(client.server, 0) != 0 && errno == ESRCH)
      return "the server has ended";
    next = fate.has_ended ? clients_.erase(next) : std::next(next);
  }
  return "";
}

std::string ServerWatch::look() {
  // For a server whose log cannot be read.
  constexpr std::chrono::seconds kBlindPeriod{1};
  if (!mps_daemon_in(pipe_folder_)) return "the control daemon has ended";
  if (std::string damage = read_log(); !damage.empty()) return damage;
  if (std::string damage = look_at_clients(); !damage.empty()) return damage;
  if (lists_due_ > 0 ||
      (access(log_.c_str(), R_OK) != 0 && Clock::now() > listed_at_ + kBlindPeriod))
    list_clients();
  return "";
}

std::string ServerWatch::look_closely() {
  if (std::string damage = look(); !damage.empty()) return damage;
  // An administrator's daemon ends a server that has no clients, to start another user's.
  for (const pid_t server : std::exchange(servers_, {})) {
    if (kill(server, 0) != 0 && errno == ESRCH) return "the server has ended";
    if (control_.is_at_fault(server)) return "there was a fatal error on the card";
    servers_.insert(server);
  }
  return "";
}

}  // namespace gpuherd
