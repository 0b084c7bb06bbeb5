#pragma once

#include <functional>

#include "gpuherd/worker/steps/holdings.hpp"
#include "gpuherd/worker/steps/team.hpp"
#include "gpuherd/worker/window.hpp"

namespace gpuherd {

// Carries out transfers, on a stream of its own. They pass through the senders' outboxes if every
// device has read the right bytes from every other's, and else through the team's slots on the
// host.
class Courier {
 public:
  static constexpr std::size_t kOutboxBytes = 2 * Team::kSlotBytes;

  using WindowOf = std::function<const Window&(std::size_t array)>;

  // All members make theirs together. `outbox` must outlive the others' use of it.
  Courier(Backend& backend, Team& team, Mover& mover, const DeviceMemory& outbox,
          bool may_copy_directly);

  // All members call it with the same transfers. `meanwhile` runs once, when the first are on their
  // way.
  void exchange(const std::vector<Transfer>& transfers, const WindowOf& from, const WindowOf& to,
                const std::function<void()>& meanwhile);

  [[nodiscard]] bool is_direct() const { return !outboxes_.empty(); }
  // Whether some device could reach another's memory, and got wrong bytes from it.
  [[nodiscard]] bool has_seen_damage() const { return has_seen_damage_; }

 private:
  // What of a transfer goes in one round.
  struct Parcel {
    const Transfer* transfer;
    Interval bytes;
    std::size_t offset;  // in the sender's slot
  };

  [[nodiscard]] std::vector<std::vector<Parcel>> rounds_of(
      const std::vector<Transfer>& transfers) const;
  bool open_outboxes(Backend& backend);
  bool do_copies_arrive();
  bool do_all_agree(bool own);
  void send(const Parcel& parcel, const DeviceRange& from);
  void receive(const Parcel& parcel, const DeviceRange& to);

  Team& team_;
  Mover& mover_;
  const DeviceMemory& outbox_;
  std::vector<std::unique_ptr<DeviceMemory>> outboxes_;  // of the others, by member
  bool has_seen_damage_ = false;
};

}  // namespace gpuherd
