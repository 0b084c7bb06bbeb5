#pragma once

#include "gpuherd/hosts/agent/guests.hpp"
#include "gpuherd/hosts/allocation_folder.hpp"

namespace gpuherd {

// Serves another host's dispatcher through standard input and output. It is only a client of this
// host's own dispatcher, so that one's rules hold, and the jobs outlast the link.
class HostAgent {
 public:
  // `allocation` is that of Slurm, if it is in one. One that has ended is only read.
  HostAgent(std::optional<AllocationFolder> allocation, bool has_ended);

  // Until the link ends.
  void serve();

 private:
  [[nodiscard]] Connection connect() const;
  void take(ToAgent& message);
  void greet(const Greeting& greeting);
  void offer(Overview overview);
  void tick();
  void tell_of_devices(Overview overview);
  bool judge(JobReport& outcome, bool is_recalled) const;
  void send(const FromAgent& message) { link_->send(message); }

  std::optional<AllocationFolder> allocation_;
  bool has_ended_;
  StateFolder state_;
  GuestFolder::StartTime started_at_ = GuestFolder::StartTime::clock::now();
  EventLoop loop_;
  std::optional<Link> link_;
  std::optional<QueueLink> queue_;
  std::optional<Guests> guests_;
  bool has_offered_ = false;
  std::vector<FromAgent> held_back_;  // until the offer has left
  Timer tick_timer_{loop_};
  Timer room_timer_{loop_};
  std::uint64_t ticks_ = 0;
  std::uint64_t heard_at_ = 0;
};

}  // namespace gpuherd
