#pragma once

#include <map>

#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"
#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

// Orders keepers to suspend and to restore their commands. A signal can be lost behind another, so
// it is repeated until the keeper's record answers it.
class MoveOrders {
 public:
  // It gets why the command is still on its GPU, if it is.
  using OnMoved = std::function<void(std::string)>;

  explicit MoveOrders(EventLoop& loop) : timer_(loop) {}

  // A later order replaces this one.
  void give(Attempt attempt, std::uint32_t number, bool is_to_leave, std::string record,
            OnMoved done);
  // This must come before the keeper's pid can be given out again.
  void forget(JobId job) { orders_.erase(job); }
  // The keeper's clock stands still meanwhile.
  [[nodiscard]] bool is_moving_or_away(JobId job) const;

 private:
  struct Order {
    Attempt attempt;
    MoveOrder signal;
    bool is_to_leave = false;
    std::string record;
    OnMoved done;  // until it has been answered
  };

  // Nothing while the keeper has not dealt with it.
  static std::optional<std::string> answer_to(const Order& order);
  void follow_up();

  std::map<JobId, Order> orders_;
  Timer timer_;
};

}  // namespace gpuherd
