// gpuherd-meet RANK SIZE SECRET ADDRESSES COMMAND...
//
// Each part of a job on several hosts starts as this. The first listens, and the others try all of
// its host's addresses. Once all have met, they run the command with the address that has worked,
// and with the port, which is free again. So the command starts on all hosts or on none.

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <sys/socket.h>

#include <array>
#include <list>
#include <map>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::minutes kPatience{2};
constexpr std::chrono::milliseconds kRound{100};
constexpr int kPorts = 8;

struct Meeting {
  sockaddr_in first{};  // where the first part is reached
  sockaddr_in own{};
};

sockaddr* generic(sockaddr_in& address) {
  return reinterpret_cast<sockaddr*>(&address);
}

sockaddr_in end_of(const Fd& socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  ask(socket.get(), generic(address), &size);
  return address;
}

// Below those that the system hands out, and the same for all parts.
sockaddr_in candidate(const std::string& secret, int number, in_addr host) {
  const std::uint64_t seed = parse_digits(digest(secret).substr(0, 8), 16).value_or(0);
  return {.sin_family = AF_INET,
          .sin_port = htons(static_cast<std::uint16_t>(20'000 + (seed % 9'000) + number)),
          .sin_addr = host};
}

Fd new_socket() {
  Fd own(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int yes = 1;
  setsockopt(own.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  return own;
}

struct Peer {
  Fd socket;
  std::string heard;
  bool has_spoken = false;
  Clock::time_point since = Clock::now();

  // False if the connection has ended.
  bool listen() {
    std::array<char, 128> block{};
    const ssize_t got = recv(socket.get(), block.data(), block.size(), 0);
    if (got > 0 && heard.size() < block.size()) heard.append(block.data(), got);
    return got > 0 || (got < 0 && errno == EAGAIN);
  }
  bool say(const std::string& text) {
    return has_spoken = send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL) > 0;
  }
};

Fd listen_for_others(const std::string& secret) {
  for (int number = 0; number < kPorts; ++number) {
    Fd listener = new_socket();
    sockaddr_in address = candidate(secret, number, {INADDR_ANY});
    if (bind(listener.get(), generic(address), sizeof address) == 0 &&
        listen(listener.get(), SOMAXCONN) == 0)
      return listener;
  }
  fail_errno("no port is free for the job's other hosts");
}

Meeting await_others(std::size_t size, const std::string& secret) {
  Fd listener = listen_for_others(secret);
  std::list<Peer> peers;
  for (const auto deadline = Clock::now() + kPatience; Clock::now() < deadline;
       std::this_thread::sleep_for(kRound / 10)) {
    while (Fd accepted{accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)})
      peers.push_back({std::move(accepted)});
    peers.remove_if([](Peer& peer) { return !peer.listen(); });
    std::map<std::string, Peer*> by_rank;
    for (Peer& peer : peers) {
      if (peer.heard.starts_with(secret) && peer.heard.ends_with('\n'))
        by_rank.emplace(peer.heard, &peer);
    }
    if (by_rank.size() + 1 < size) continue;
    listener.reset();
    for (const auto& [rank, peer] : by_rank) peer->say(digest(secret));
    const sockaddr_in own = end_of(by_rank.begin()->second->socket, getsockname);
    return {own, own};
  }
  fail("the job's other hosts have not reached this one");
}

Meeting reach_first(const std::string& rank, const std::string& secret,
                    const std::vector<std::string>& addresses) {
  std::map<std::pair<std::string, int>, Peer> tries;
  for (const auto deadline = Clock::now() + kPatience; Clock::now() < deadline;
       std::this_thread::sleep_for(kRound / 4)) {
    for (const std::string& host : addresses) {
      for (int number = 0; number < kPorts; ++number) {
        Peer& peer = tries[{host, number}];
        if (!peer.socket && Clock::now() >= peer.since) {
          sockaddr_in address = candidate(secret, number, {inet_addr(host.c_str())});
          peer = {new_socket()};
          std::ignore = connect(peer.socket.get(), generic(address), sizeof address);
        }
        if (!peer.socket) continue;
        if (!peer.has_spoken) peer.say(fmt::format("{} {}\n", secret, rank));
        const bool is_open = peer.listen();
        if (peer.heard == digest(secret))
          return {candidate(secret, number, {inet_addr(host.c_str())}),
                  end_of(peer.socket, getsockname)};
        if (!is_open) peer = {.since = Clock::now() + kRound};
      }
    }
  }
  fail("the job's first host cannot be reached at {}", join(addresses, " or "));
}

std::string interface_with(in_addr address) {
  std::string name;
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return name;
  for (const ifaddrs* one = all; one != nullptr; one = one->ifa_next) {
    if (one->ifa_addr != nullptr && one->ifa_addr->sa_family == AF_INET &&
        reinterpret_cast<const sockaddr_in*>(one->ifa_addr)->sin_addr.s_addr == address.s_addr)
      name = one->ifa_name;
  }
  freeifaddrs(all);
  return name;
}

[[noreturn]] void meet_and_run(const std::vector<std::string>& words) {
  const std::string& rank = words.at(0);
  const Meeting meeting = rank == "0"
                              ? await_others(parse_digits(words.at(1)).value_or(1), words.at(2))
                              : reach_first(rank, words.at(2), split(words.at(3), ','));
  Environment variables = Environment::current();
  const auto fill_in = [&](const std::string& name, const std::string& value) {
    for (const std::string& spelling : {name, "APPTAINERENV_" + name}) {
      if (variables.get(spelling) == "") variables.set(spelling, value);
    }
  };
  for (const std::string prefix : {"", "PET_"}) {
    fill_in(prefix + "MASTER_ADDR", inet_ntoa(meeting.first.sin_addr));
    fill_in(prefix + "MASTER_PORT", std::to_string(ntohs(meeting.first.sin_port)));
  }
  // By itself Gloo takes the address of the host's name, which is often that of the loopback.
  fill_in("GLOO_SOCKET_IFNAME", interface_with(meeting.own.sin_addr));
  fill_in("NCCL_SOCKET_IFNAME", "=" + interface_with(meeting.own.sin_addr));
  const std::vector<std::string> command(words.begin() + 4, words.end());
  const std::optional<std::string> program = find_program(command.at(0), variables, ".");
  if (!program) fail("{} is not found", command[0]);
  replace_this_process(*program, command, variables);
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) try {
  gpuherd::meet_and_run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpuherd: %s\n", error.what());
  return 1;
}
