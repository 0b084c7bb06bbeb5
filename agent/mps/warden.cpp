#include "gpuherd/agent/mps/warden.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/socket.hpp"

namespace gpuherd {
namespace {

using namespace std::chrono_literals;
using Kind = WardenRequest::Kind;

// A process on a card takes longer than this to go, so its status can be read meanwhile.
constexpr auto kPeriod = 50ms;
// A server takes about as long to start, so it waits for the next job of a sweep.
constexpr auto kTimeToLinger = 2s;

void send_if_there(Channel& channel, const WardenNews& news) try {
  channel.queue(news);
  channel.flush(Channel::Wait::no);
} catch (const Error&) {
  return;  // The next read finds that it has gone.
}

}  // namespace

Warden::Warden(Fd listener, const Server& server)
    : listener_(std::move(listener)),

      news_{.pipe_folder = server.pipe_folder, .problem = server.problem, .warden = getpid()},
      watch_(server.pipe_folder, server.log,
             [this](pid_t client) { return was_terminated(client); }) {}

void Warden::serve() {
  using Clock = std::chrono::steady_clock;
  for (auto wanted_at = Clock::now();
       !members_.empty() || (listener_ && Clock::now() < wanted_at + kTimeToLinger);) {
    std::vector<pollfd> events = is_watching() ? watch_.events() : std::vector<pollfd>();
    for (const Member& member : members_) events.push_back({member.channel.fd(), POLLIN, 0});
    events.push_back({listener_.get(), POLLIN, 0});
    poll_until(events, Clock::now() + kPeriod);
    if (events.back().revents != 0) {
      Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (socket) members_.push_back({Channel(std::move(socket))});
    }
    if (!members_.empty()) wanted_at = Clock::now();
    if (is_watching()) note_damage(watch_.look());
    members_.remove_if([this](Member& member) { return !serve(member); });
  }
  listener_.reset();
}

void Warden::read_requests(Member& member) try {
  while (!member.has_gone && member.channel.fill(Channel::Wait::no)) {
    while (const std::optional<WardenRequest> request = member.channel.next<WardenRequest>()) {
      if (request->kind == Kind::terminating) member.terminated.insert(request->client);
      member.requests.push_back(*request);
    }
  }
} catch (const Error&) {
  member.has_gone = true;
}

bool Warden::was_terminated(pid_t client) {
  std::ranges::for_each(members_, read_requests);
  return std::ranges::any_of(
      members_, [&](const Member& member) { return member.terminated.contains(client); });
}

bool Warden::serve(Member& member) {
  read_requests(member);
  for (; !member.requests.empty(); member.requests.pop_front())
    answer(member, member.requests.front());
  if (!member.has_gone) return true;
  // Its processes are about to be killed.
  if (watch_.has_client_below(member.keeper)) note_damage("the keeper of a client has died");
  watch_.remove_keeper(member.keeper);
  return false;
}

void Warden::answer(Member& member, const WardenRequest& request) {
  switch (request.kind) {
    case Kind::join:
      member.keeper = own_peer(member.channel.fd()).value_or(0);
      watch_.add_keeper(member.keeper);
      break;
    case Kind::check_success:
      // The question may have come while the clients were being listed.
      if (is_watching()) note_damage(watch_.read_log());
      if (is_watching()) note_damage(watch_.look_at_clients());
      break;
    case Kind::check_failure:
    case Kind::check_kill:
      if (is_watching()) note_damage(watch_.look_closely());
      // Before Linux 6.15, only a parent is sure to learn how a process has ended.
      if (request.kind == Kind::check_kill && watch_.may_have_had_client_below(member.keeper))
        note_damage("a client has died of a signal");
      break;
    case Kind::terminating:
      return;
    case Kind::not_terminated:
      return note_damage("a client could not be terminated, and had to be killed");
    case Kind::leave:
      return watch_.remove_keeper(std::exchange(member.keeper, 0));
  }
  send_if_there(member.channel, news_);
}

void Warden::note_damage(std::string damage) {
  if (damage.empty() || !is_watching()) return;
  listener_.reset();
  news_.damage = std::move(damage);
  for (Member& member : members_) send_if_there(member.channel, news_);
}

}  // namespace gpuherd
