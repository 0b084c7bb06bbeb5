#pragma once

#include <unordered_map>

#include "gpuherd/dispatcher/queue/suspensions.hpp"

namespace gpuherd {

// Holds running jobs to their claims of memory, and learns the claims of those that have `auto`.
class Claims {
 public:
  // With `enforces_memory`, a job gives way for any excess on a shared card.
  Claims(JobTable& jobs, Scheduler& scheduler, Suspensions& suspensions, bool enforces_memory)
      : jobs_(jobs),
        scheduler_(scheduler),
        suspensions_(suspensions),
        enforces_memory_(enforces_memory) {}

  // Gives a job's request what its latest attempt has found out.
  static void restore(QueuedJob& job, const AttemptRecord& attempt);

  void on_recovered(const QueuedJob& job);
  void handle(const UsageSeen& event);
  void handle(const CardOverdrawn& event);
  void on_settled(QueuedJob& job, Footprint footprint);
  // True if the attempt has ended through sharing a card. The job may then start over with another
  // request, and `event` says so.
  bool judge(QueuedJob& job, AttemptEnded& event);

 private:
  struct Seen {
    std::optional<Footprint> so_far;
    Time overdrawn_at = Time::min();  // by others
    std::optional<Time> first_overdrew_at;
    bool was_suspended = false;  // for its excess
  };

  void give_way(QueuedJob& job, std::uint64_t bytes);
  void learn_from(const QueuedJob& job, const Allocation& allocation);
  // False if there is no more to be had.
  bool raise_claim(QueuedJob& job, const Allocation& allocation) const;
  // What it could ever get there, while the jobs last that may be waiting for it.
  [[nodiscard]] std::uint64_t room_for(const QueuedJob& job, DeviceIndex device) const;
  // False if it has had its chances. After `most` failures it starts over on a card of its own.
  bool excuse(QueuedJob& job, const Allocation& allocation, std::uint8_t most) const;
  bool excuse_lack_of_memory(QueuedJob& job, const Allocation& allocation) const;
  [[nodiscard]] bool is_shared(const Allocation& allocation) const;

  JobTable& jobs_;
  Scheduler& scheduler_;
  Suspensions& suspensions_;
  bool enforces_memory_;
  std::unordered_map<WorkId, Seen> seen_;
};

}  // namespace gpuherd
