#pragma once

#include <deque>
#include <list>
#include <set>

#include "gpuherd/agent/mps/server_watch.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"

namespace gpuherd {

// Vouches for one MPS server to the jobs that share it. At the first damage it tells them all, and
// takes no more. Like them, it outlives the dispatcher.
class Warden {
 public:
  struct Server {
    std::string pipe_folder;
    std::string log;
    std::string problem;  // if there is none
  };

  Warden(Fd listener, const Server& server);

  // Returns once it has had no job for a moment.
  void serve();

 private:
  struct Member {
    Channel channel;
    pid_t keeper = 0;  // 0 for a pool's process, which only asks
    std::deque<WardenRequest> requests;
    std::set<pid_t> terminated;
    bool has_gone = false;
  };

  static void read_requests(Member& member);
  // Its keeper has said so before its end, but that may still be unread.
  bool was_terminated(pid_t client);
  // False once it has gone.
  bool serve(Member& member);
  void answer(Member& member, const WardenRequest& request);
  void note_damage(std::string damage);

  [[nodiscard]] bool is_watching() const { return news_.damage.empty() && news_.problem.empty(); }

  Fd listener_;
  WardenNews news_;
  ServerWatch watch_;
  std::list<Member> members_;
};

}  // namespace gpuherd
