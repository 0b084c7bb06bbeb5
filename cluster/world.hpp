#pragma once

#include <memory>
#include <optional>

#include "gpuherd/cluster/messages.hpp"

namespace gpuherd {

// The ranks of the MPI job. Nothing here blocks, since MPI's blocking calls burn a core. world.cpp
// is the only file that knows MPI.
class World {
 public:
  struct Received {
    int from = 0;
    ClusterMessage message;
  };

  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  void send(int to, const ClusterMessage& message);
  std::optional<Received> try_receive();

  // Every rank calls this last.
  void finish();

 private:
  struct Outbox;

  std::unique_ptr<Outbox> outbox_;
  int rank_ = 0;
  int size_ = 1;
  int goodbyes_ = 0;
};

}  // namespace gpuherd
