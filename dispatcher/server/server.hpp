#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "gpuherd/dispatcher/server/session.hpp"

namespace gpuherd {

// The dispatcher's life: takes over from its predecessor, accepts clients, and decides when to
// leave.
class Server {
 public:
  Server(Setup& setup, Fd listener);

  void run();

 private:
  void accept_clients();
  [[nodiscard]] JobRanges needed_jobs(const Session* except) const;
  Session::Hooks hooks();
  void watch_folder();
  void end_turn();
  void begin_stop(Stop::Mode mode);
  void leave_once_clients_have_collected();
  void leave(bool tell_clients);

  const Setup& setup_;
  EventLoop loop_;
  std::set<Session*> watchers_;
  Dispatcher dispatcher_;
  std::uint64_t clients_seen_ = 0;
  std::map<const Session*, std::unique_ptr<Session>> sessions_;

  Fd listener_;
  Watch listener_watch_;
  Timer accept_timer_;
  Fd folder_events_;
  std::optional<Watch> folder_watch_;
  Timer idle_timer_;
  Timer leave_timer_;
  std::optional<Stop::Mode> stopping_;
};

}  // namespace gpuherd
