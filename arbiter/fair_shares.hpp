// How much each user has had of the machine lately. Use is counted in seconds of a whole device.

#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "gpuherd/model/protocols/arbiter_protocol.hpp"
#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

struct User {
  std::string name;
  double weight = 1;
  bool is_admin = false;
  double recent_use = 0;
  double deferred_use = 0;  // the part of that which does not count yet
};

class FairShares {
 public:
  using Directory = std::function<User(UserId)>;
  // By user and job name.
  using Charges = std::map<std::pair<UserId, std::string>, double>;

  FairShares(Seconds half_life, Directory directory)
      : half_life_(half_life), directory_(std::move(directory)) {}

  User& user(UserId uid);
  [[nodiscard]] const std::map<UserId, User>& users() const { return users_; }

  // Time passes. Then each holder is charged for that same time.
  void forget_for(Seconds time);
  void charge(UserId uid, const std::string& name, double devices, Seconds time);
  // For devices that idle while a job gathers them. It counts only after `settle`, or the job
  // would lose its turn by waiting.
  void charge_later(UserId uid, double devices, Seconds time);
  void settle(UserId uid) { user(uid).deferred_use = 0; }
  // Those that have not been stored yet.
  Charges& charges() { return charges_; }

  // A user's fair-share factor; the lower goes first. Devices that a user holds count as if they
  // would be kept for a while, so that those that come free together are spread, and two users do
  // not keep trading one.
  double factor(UserId uid, double devices_held);

 private:
  Seconds half_life_;
  Directory directory_;
  std::map<UserId, User> users_;
  Charges charges_;
};

}  // namespace gpuherd
