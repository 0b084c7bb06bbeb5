// The dispatcher's end of its connection to the arbiter. Where there is no socket, there is no
// arbiter; one that nobody answers at holds back all that needs a device.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuherd/agent/process/process_runner.hpp"
#include "gpuherd/common/io/link.hpp"

namespace gpuherd {

class ArbiterLink {
 public:
  // It gives the numbers of running and of queued jobs.
  using CountJobs = std::function<std::pair<std::uint64_t, std::uint64_t>()>;

  ArbiterLink(const Setup& setup, EventLoop& loop, Scheduler& scheduler,
              const ProcessRunner& commands, GrantHandles& handles, CountJobs count_jobs)
      : setup_(setup),
        loop_(loop),
        scheduler_(scheduler),
        node_(scheduler.node(kLocalNode)),
        commands_(commands),
        handles_(handles),
        count_jobs_(std::move(count_jobs)) {}

  // After the node has gained devices, which the arbiter may share.
  void join_again();

  // Before the queue decides.
  void refresh();
  // After it has: tells the arbiter what has changed, and lets go of the grants that have ended.
  void publish();

 private:
  void connect();
  void on_silence(const std::string& problem);
  void on_lost(const std::string& problem);
  void handle(const ArbiterWelcome& welcome, Channel& channel);
  void handle(Granted& granted, Channel& channel);
  void handle(ArbiterNews& news, Channel& channel);
  bool take_arriving_grants();
  void handle(const ArbiterRefusal& refusal, Channel& /*channel*/) { refusal_ = refusal.reason; }
  void handle(const auto& /*unasked*/, Channel& /*channel*/) {}
  [[nodiscard]] std::vector<DeviceIndex> as_ours(const std::vector<DeviceIndex>& theirs) const;
  [[nodiscard]] QueueState state() const;
  [[nodiscard]] std::string name_of(WorkId holder) const;

  const Setup& setup_;
  EventLoop& loop_;
  const Scheduler& scheduler_;
  Node& node_;
  const ProcessRunner& commands_;
  GrantHandles& handles_;
  CountJobs count_jobs_;
  std::optional<Link> link_;
  // These two only see to it that there is another turn.
  Timer retry_timer_{loop_};
  Timer publish_timer_{loop_};
  Time look_again_at_{};
  Time quiet_until_{};
  std::string refusal_;
  std::string problem_;
  bool is_welcome_ = false;
  DeviceSet shared_;
  std::vector<DeviceIndex> their_index_;  // by ours, where that is shared
  // The grants of one decision count only together.
  std::vector<std::pair<Granted, Fd>> arriving_;
  std::uint64_t grants_seen_ = 0;
  std::optional<QueueState> published_;
};

}  // namespace gpuherd
