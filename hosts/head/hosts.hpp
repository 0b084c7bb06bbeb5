#pragma once

#include "gpuherd/hosts/head/host_runner.hpp"
#include "gpuherd/hosts/head/slurm_pool.hpp"

namespace gpuherd {

// A dispatcher's other hosts: which there are, and for how long.
class Hosts {
 public:
  struct Surroundings {
    std::function<Runner&()> local_runner;
    std::function<const ResourceRequest&(JobId)> request_of;
    std::function<std::optional<Seconds>(JobId)> usual_time;
    Callback on_change;  // one has come, or can no longer be reached
  };

  // Makes nodes of those that are stored, so that their running jobs can be recovered.
  Hosts(const StateFolder& folder, const Settings& settings, EventLoop& loop, EventSink& events,
        Scheduler& scheduler, Surroundings around);

  // After that recovery.
  void connect();
  // A host that is there already gets these options, and is tried again at once.
  void add(HostEntry entry, std::function<void(const HostStatus&)> done);
  void remove(const std::string& name, bool now);

  HostRunner& runner() { return runner_; }
  [[nodiscard]] const HostRunner& runner() const { return runner_; }
  [[nodiscard]] std::vector<HostStatus> statuses() const;
  void describe(NodeId node, DeviceStatus& status) const;
  // False while an allocation has to be given back.
  [[nodiscard]] bool is_idle() const;

 private:
  [[nodiscard]] Host* find(const std::string& name) const;
  [[nodiscard]] std::vector<Host*> allocations_of(const std::string& pool) const;
  Host& make(HostRecord record);
  void start(Host& host);
  void drop(Host& host);
  void save() const;
  void check_offer(Host& host, HostOffer& offer) const;
  void on_up(Host& host, bool has_forgotten);
  void answer_adders(Host& host, const HostStatus& status);
  void note_lack(Host& host, std::uint64_t needs, const std::string& reason);
  void prefer_gpus();
  void tick();

  const StateFolder& folder_;
  EventLoop& loop_;
  Scheduler& scheduler_;
  Callback on_change_;
  std::string queue_;
  Host::Hooks hooks_;
  std::map<NodeId, std::unique_ptr<Host>> hosts_;
  std::map<NodeId, SlurmPool> pools_;
  std::multimap<NodeId, std::function<void(const HostStatus&)>> adders_;
  std::set<NodeId> unproven_;  // being added for the first time, and not stored yet
  std::set<NodeId> refused_;
  NodeId last_id_;
  HostRunner runner_;
  Timer timer_{loop_};
};

}  // namespace gpuherd
