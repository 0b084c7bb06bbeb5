#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "gpuherd/cluster/agent_protocol.hpp"

namespace gpuherd {

// The ranks of the MPI job. Nothing here blocks, since MPI's blocking calls burn a core. world.cpp
// is the only file that knows MPI.
class World {
 public:
  struct Received {
    int from = 0;
    AgentMessage message;
  };

  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  void send(int to, const AgentMessage& message);
  std::optional<Received> try_receive();

  // Nothing is awaited from that rank any more.
  void give_up_on(int rank) { lost_.insert(rank); }
  // Every rank calls this last. On rank 0 it returns the sum of what all have given it.
  std::uint64_t finish(std::uint64_t other_failures,
                       const std::function<void(const AgentMessage&)>& on_message);

  // On rank 0 after `finish`: those that fell silent before their goodbye.
  [[nodiscard]] std::vector<int> vanished() const;

 private:
  struct Mail;

  std::optional<Received> take_arrived();

  std::unique_ptr<Mail> mail_;
  int rank_ = 0;
  int size_ = 1;
  std::set<int> said_goodbye_;
  std::set<int> lost_;
  std::uint64_t other_failures_ = 0;
  bool is_whole_ = true;  // as far as this rank has heard
};

}  // namespace gpuherd
