#pragma once

#include "gpuherd/hosts/head/folder_proofs.hpp"
#include "gpuherd/hosts/head/host_link.hpp"
#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

// Another machine as a node of the scheduler. It keeps trying to reach the agent there, and the
// node is open only while it does.
class Host {
 public:
  struct Hooks {
    std::function<Greeting(const Host&)> greeting;
    std::function<void(Host&, HostOffer&)> check_offer;  // throws if the host is of no use
    std::function<void(Host&, bool has_forgotten)> on_up;
    std::function<void(Host&)> on_down;
    std::function<void(Host&, FromAgent&)> on_message;
  };

  Host(EventLoop& loop, Scheduler& scheduler, NodeId id, HostRecord record, const Hooks& hooks);
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() = default;

  // From now on it is reached by this command, or not at all if that is empty.
  void reach_by(std::vector<std::string> words, std::string why_not = "");
  void send(const ToAgent& message) { link_->send(message); }
  HostLink& link() { return *link_; }
  FolderProofs& proofs() { return *proofs_; }

  // Keeps such requests away for a while.
  void note_lack(std::uint64_t needs, std::string reason, Seconds lasts);
  // True once it has declined so many such jobs in a row that the cause is not theirs alone.
  bool keeps_declining(std::uint64_t needs);
  void note_contest(const std::vector<DeviceIndex>& devices);
  // Once it is no longer open to new jobs, for this reason.
  void close(std::string reason);
  void set_pattern(const HostOffer& offer);
  // Brings its node up to date.
  void refresh();

  [[nodiscard]] NodeId id() const { return id_; }
  [[nodiscard]] const std::string& name() const { return record_.entry.name; }
  HostRecord& record() { return record_; }
  [[nodiscard]] const HostRecord& record() const { return record_; }
  [[nodiscard]] const Node& node() const { return scheduler_.node(id_); }
  [[nodiscard]] bool is_up() const { return is_up_; }
  [[nodiscard]] bool is_idle() const { return node().allocations().empty(); }
  [[nodiscard]] bool has_own_jobs() const { return news_.has_own_jobs; }
  [[nodiscard]] bool has_had_jobs() const { return has_had_jobs_; }
  // Counts its connections, so that work for an earlier one can be told.
  [[nodiscard]] std::uint64_t connection() const { return connection_; }
  [[nodiscard]] const std::optional<HostLink::Failure>& failure() const { return failure_; }
  [[nodiscard]] Time down_since() const { return down_since_; }
  // When this dispatcher last had a link to it, before the present one.
  [[nodiscard]] std::optional<Time> heard_at() const { return heard_at_; }
  // From its clock to this machine's.
  [[nodiscard]] std::int64_t own_time(std::int64_t its_time) const;
  [[nodiscard]] HostStatus status() const;
  void describe(DeviceStatus& status) const;

 private:
  void connect();
  void take(FromAgent& message);
  void take_offer(HostOffer& offer);
  void on_link_ended(HostLink::Failure failure);
  void make_node();
  void refresh_devices();

  EventLoop& loop_;
  Scheduler& scheduler_;
  NodeId id_;
  HostRecord record_;
  const Hooks& hooks_;
  std::vector<std::string> words_;
  std::optional<HostLink> link_;
  std::optional<FolderProofs> proofs_;
  std::optional<HostLink::Failure> failure_;
  std::string why_not_reached_;
  std::string why_closed_;
  bool is_up_ = false;
  bool is_node_stale_ = false;
  bool has_had_jobs_ = false;
  std::uint64_t connection_ = 0;
  Time down_since_ = EventLoop::now();
  std::optional<Time> heard_at_;
  Time ends_at_ = Time::max();
  Time up_since_{};
  Seconds pause_{};
  Timer retry_timer_{loop_};
  std::int64_t clock_offset_ = 0;
  HostNews news_;
  std::map<std::uint64_t, Time> lacks_until_;
  std::map<std::uint64_t, std::uint32_t> declines_;  // since it last ran a job
  std::map<DeviceIndex, Time> contested_until_;
};

}  // namespace gpuherd
