#include "gpuherd/arbiter/fair_shares.hpp"

#include <cmath>
#include <numbers>

namespace gpuherd {

User& FairShares::user(UserId uid) {
  const auto known = users_.find(uid);
  return known != users_.end() ? known->second : users_[uid] = directory_(uid);
}

void FairShares::forget_for(Seconds time) {
  const double kept = std::exp2(-time / half_life_);
  for (auto& [uid, user] : users_) {
    user.recent_use *= kept;
    user.deferred_use *= kept;
  }
}

void FairShares::charge(UserId uid, const std::string& name, double devices, Seconds time) {
  // The start of that time has begun to fade already.
  const double mean_life = half_life_.count() / std::numbers::ln2;
  user(uid).recent_use -= devices * mean_life * std::expm1(-time.count() / mean_life);
  charges_[{uid, name}] += devices * time.count();
}

void FairShares::charge_later(UserId uid, double devices, Seconds time) {
  const double before = user(uid).recent_use;
  charge(uid, "(gathering cards)", devices, time);
  user(uid).deferred_use += user(uid).recent_use - before;
}

double FairShares::factor(UserId uid, double devices_held) {
  // Ten minutes, for a half-life of a week.
  const double a_while = half_life_.count() / 1008;
  const User& known = user(uid);
  return (known.recent_use - known.deferred_use + (devices_held * a_while)) / known.weight;
}

}  // namespace gpuherd
