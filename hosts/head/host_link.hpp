#pragma once

#include <deque>

#include "gpuherd/common/io/link.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/hosts/host_protocol.hpp"

namespace gpuherd {

// One connection to an agent, through the streams of a program such as ssh or srun.
class HostLink {
 public:
  struct Failure {
    std::string reason;
    bool lacks_program = false;
    bool needs_person = false;
  };
  struct Hooks {
    std::function<Greeting()> greeting;
    std::function<void(FromAgent&)> on_message;  // an Error from it ends the link
    std::function<void(Failure)> on_end;         // may destroy the link
  };

  HostLink(EventLoop& loop, std::vector<std::string> words, const Environment& environment,
           Hooks hooks);
  HostLink(const HostLink&) = delete;
  HostLink& operator=(const HostLink&) = delete;
  ~HostLink();

  void send(const ToAgent& message) {
    if (link_) link_->send(message);
  }
  // As there is room, so that other messages pass it.
  void send_bulk(CodePiece piece);
  // No further message is taken until `work` is done, on another thread.
  void in_background(Callback work);

 private:
  void await_agent();
  bool receive(Channel& channel);
  void send_some_bulk();
  void pulse();
  void end(Failure failure);
  [[nodiscard]] Failure account_of_program() const;

  EventLoop& loop_;
  Hooks hooks_;
  std::string program_;
  Fd socket_;
  Fd complaints_;
  std::optional<Process> process_;
  std::optional<Watch> login_watch_;
  std::string chatter_;
  std::optional<Link> link_;
  std::deque<CodePiece> bulk_;
  Timer bulk_timer_{loop_};
  Timer pulse_timer_{loop_};
  Timer end_timer_{loop_};
  std::uint32_t silent_pulses_ = 0;
  bool has_heard_ = false;
  bool is_working_ = false;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace gpuherd
