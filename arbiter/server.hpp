// The arbiter's connections. Nobody at their other end is trusted, and each user has limits.

#pragma once

#include <deque>
#include <map>
#include <optional>

#include "gpuherd/agent/devices/sampler.hpp"
#include "gpuherd/arbiter/arbiter.hpp"
#include "gpuherd/arbiter/grant_pipes.hpp"
#include "gpuherd/arbiter/records.hpp"
#include "gpuherd/common/io/link.hpp"

namespace gpuherd {

class ArbiterServer {
 public:
  ArbiterServer(const std::string& folder, const ArbiterSettings& settings,
                std::vector<Device> devices, Environment environment, Fd listener);

  // Until a signal ends it. Throws if a grant cannot be stored.
  void run();

 private:
  struct Connection {
    UserId uid = 0;
    std::optional<Link> link;
    bool has_joined = false;
    bool is_held_back = false;
    std::optional<ArbiterNews> told;
  };

  struct Offer {
    GrantId grant;
    ClientId client;
    bool is_return = false;
    Time take_by{};
  };

  Arbiter::Memory recall();
  void accept_clients();
  void admit(Fd socket);
  void on_request(ClientId client, ArbiterRequest& request);
  void handle(ClientId client, const Join& request);
  void handle(ClientId client, QueueState& request);
  void handle(ClientId client, const TakeGrants& request);
  void handle(ClientId client, const GetMachine& request);
  void handle(ClientId client, const GetUsage& request);
  void handle(ClientId client, const PauseForAll& request);
  // Past their limit, a user's connections have to wait.
  void spend(ClientId client, Seconds time);
  void send(ClientId client, const ArbiterReply& reply, std::span<const int> descriptors = {});
  void drop(ClientId client, const std::string& reason);
  void note_event();
  void advance_clock();
  void take_back_offers(ClientId client);
  void store_use();
  void tick();
  void end_turn();

  std::vector<Device> devices_;
  Environment environment_;
  EventLoop loop_;
  Records records_;
  GrantPipes pipes_;
  std::deque<Offer> offers_;           // not taken yet, oldest first
  std::vector<GrantId> ended_unseen_;  // while there was no arbiter
  Arbiter arbiter_;
  Sampler sampler_;
  Fd listener_;
  Watch listener_watch_{loop_, listener_.get()};
  Timer accept_timer_{loop_};
  Timer tick_timer_{loop_};
  std::map<ClientId, Connection> connections_;
  ClientId last_client_;
  std::map<UserId, Time> busy_until_;  // with each user's messages, at the rate that is allowed

  std::set<UserId> askers_;  // whose states have made the next decision due
  bool is_disk_full_ = false;
  std::optional<Time> advanced_at_;  // by the steady clock
  Time sample_at_{};
  Time store_at_{};
  bool has_sample_;
  bool is_decision_due_ = false;
};

}  // namespace gpuherd
