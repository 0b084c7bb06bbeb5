// The real arbiter, as a simulated dispatcher meets it, and a rival who takes cards at random. It
// outlives the dispatcher's crashes.
#pragma once

#include "gpuherd/arbiter/arbiter.hpp"
#include "simulator/world.hpp"

namespace gpuherd::simulation {

class FakeLab {
 public:
  FakeLab(World& world, const std::vector<Device>& cards);

  void connect(Node& node);
  void disconnect();
  // Tells the arbiter what the dispatcher wants and holds, and drops the grants that it has let go.
  void publish(const Scheduler& scheduler);
  // Lets the arbiter decide. Its news are then on their way.
  void decide(Time now);
  [[nodiscard]] bool has_news() const { return !news_.empty(); }
  void deliver_news(Node& node);
  void move_rival();

  // Null for a grant that the dispatcher does not have.
  [[nodiscard]] GrantHandle handle_of(GrantId grant) const;

 private:
  struct News {
    Arbitration arbitration;
    std::vector<GrantHandle> handles;
    std::vector<GrantId> brought_back;
  };

  void give_to_rival(const HeldGrant& grant);

  World& world_;
  Arbiter arbiter_;
  std::map<GrantId, std::weak_ptr<const GrantId>> pipes_;

  ClientId client_{1};
  bool is_connected_ = false;
  bool has_published_ = false;
  std::deque<News> news_;
  std::optional<ArbiterNews> last_told_;
  std::map<GrantId, GrantHandle> handles_;
  std::uint64_t grants_seen_ = 0;
  std::uint64_t rivals_grants_seen_ = 0;
};

}  // namespace gpuherd::simulation
