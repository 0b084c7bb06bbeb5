// The order of one client's jobs on buffers.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "gpuherd/model/jobs/launch.hpp"

namespace gpuherd {

// A job's turn comes when the earlier ones that overlap with it have ended.
class JobOrder {
 public:
  using IsUnderWay = std::function<bool(Ticket)>;
  struct Turn {
    Ticket job;
    bool lacks_input = false;  // one that was to write it did not succeed
  };

  void add(Ticket job, std::span<const Predecessor> after, const IsUnderWay& is_under_way);
  void on_ended(Ticket job, bool succeeded);
  // Jobs that succeed in a ring end without a word.
  void on_ring_closed(const IsUnderWay& is_under_way);
  std::optional<Turn> take_turn();

 private:
  struct Waiting {
    std::size_t awaited = 0;
    bool lacks_input = false;
  };
  struct Follower {
    Ticket job;
    bool is_fed = false;
  };

  std::unordered_map<Ticket, Waiting> waiting_;
  std::unordered_map<Ticket, std::vector<Follower>> followers_;
  // The latest, which the client may not have heard of when it sends the next job.
  std::set<Ticket> failed_;
  std::deque<Turn> turns_;
};

}  // namespace gpuherd
