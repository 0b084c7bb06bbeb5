// What the arbiter has granted to this dispatcher, and what it is to be asked for.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/dispatcher/placement/requests.hpp"
#include "gpuherd/model/protocols/arbiter_protocol.hpp"

namespace gpuherd {

class GrantBook {
 public:
  using Demand = GrantNews::Demand;

  struct Grant : Granted {
    WorkId holder;  // 0 for a spare one, and for a worker's
    Demand demand = Demand::none;
    bool is_fresh = true;       // no job has had it since the arbiter made it
    bool is_inherited = false;  // only a keeper has it, so it cannot be passed on
    bool is_suspended = false;
    bool is_needed = false;  // by a job that is about to start, or by its worker
    Time needed_at{};
  };

  void update(const Arbitration& news);
  void inherit(GrantId grant, WorkId holder);

  [[nodiscard]] const DeviceSet& shared() const { return shared_; }
  [[nodiscard]] const DeviceSet& paused() const { return paused_; }
  [[nodiscard]] const Standing& standing() const { return standing_; }
  [[nodiscard]] bool is_up() const { return is_up_; }
  [[nodiscard]] const std::map<GrantId, Grant>& all() const { return grants_; }
  [[nodiscard]] const std::vector<Wish>& wishes() const { return wishes_; }

  // What the arbiter says of the wish for such a command, or without one for workers. May be empty.
  [[nodiscard]] std::string why_waiting(const CommandRequest* command) const;

  // Null if there is none.
  Grant* held_by(WorkId holder);
  Grant* of_worker(DeviceIndex device);
  // One that the job of that wish can start on. A used one does not let it pass earlier wishes.
  Grant* find_spare(const Wish& wish);

  void on_released(WorkId holder);
  void give_back(GrantId grant) { grants_.erase(grant); }
  void add(Wish wish);
  // Whether an earlier wish of this decision names any of them.
  [[nodiscard]] bool are_wished_for(const std::vector<DeviceIndex>& devices) const;

  // Around each decision. What no job has needed in between is given back.
  void open();
  void close();

 private:
  DeviceSet shared_;
  DeviceSet paused_;
  Standing standing_;
  bool is_up_ = true;
  std::map<GrantId, Grant> grants_;
  std::vector<Wish> wishes_;
};

}  // namespace gpuherd
