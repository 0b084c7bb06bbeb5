// A lab's server in simulated time: the real arbiter, and each user's real queue. Jobs only take
// time, and messages take none.

#pragma once

#include <cstdint>
#include <vector>

#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

struct LabUser {
  double weight = 1;
  bool always_has_work = true;  // else a few jobs about once a day
};

struct LabPlan {
  std::vector<LabUser> users;
  std::size_t cards = 8;
  Seconds duration = std::chrono::days(30);
  // Parts of all jobs.
  double wide = 0;  // for two to four cards
  double sharing = 0;
  double preemptible = 0;
  std::uint32_t max_gpus_per_user = kMaxDevices;
  std::uint64_t seed = 1;
};

struct LabOutcome {
  // Among the users who always have work: how far the worst share is from its weight's, as a part
  // of that.
  double worst_share_error = 0;
  double busy = 0;  // the part of all card time
  std::uint64_t jobs = 0;
  std::uint64_t suspensions = 0;
  Seconds longest_wait_of_wide_job{};  // from when it was its user's next
  Seconds mean_wait_of_occasional_user{};
};

// Half of them always have work, with weights from 1 to 4.
std::vector<LabUser> twenty_users();
// Throws if a card is ever overbooked, or a user is past the cap.
LabOutcome simulate(const LabPlan& plan);

}  // namespace gpuherd
