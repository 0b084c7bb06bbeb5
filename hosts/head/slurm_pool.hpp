#pragma once

#include "gpuherd/hosts/head/host.hpp"
#include "gpuherd/hosts/head/slurm_calls.hpp"

namespace gpuherd {

// Keeps as many allocations of one entry as its waiting jobs can use. Each is a host of its own.
class SlurmPool {
 public:
  struct Hooks {
    std::function<Host&(HostEntry)> add;
    std::function<void(Host&)> drop;
    std::function<std::vector<Host*>()> allocations;
  };

  SlurmPool(EventLoop& loop, const Scheduler& scheduler, Host& pattern, SlurmCalls calls,
            Hooks hooks)
      : loop_(loop),
        scheduler_(scheduler),
        pattern_(pattern),
        calls_(std::move(calls)),
        hooks_(std::move(hooks)) {}

  // For a new entry. `done` gets why Slurm refuses it, if so.
  void check(std::function<void(const std::string&)> done);
  void tick();
  [[nodiscard]] bool is_calling() const { return is_calling_; }

 private:
  struct Allocation {
    enum class Stage : std::uint8_t { pending, started, leaving, ended };

    Stage stage = Stage::pending;
    Time needed_at = EventLoop::now();
    Time seen_at = EventLoop::now();
    bool has_worked = false;
    bool is_listed = true;
  };

  // How many more allocations the waiting jobs could use.
  [[nodiscard]] std::uint32_t demand() const;
  [[nodiscard]] double allocations_for(const ResourceRequest& request,
                                       const WaitingRequests::Line& line) const;
  // One call at a time. `done` gets what it has thrown.
  void call(Callback work, std::function<void(const std::string&)> done);
  void look();
  void take_listing(const std::map<std::string, SlurmJob>& jobs, Time asked_at);
  void follow(Host& host, bool is_wanted);
  void leave(Host& host);
  void end(Host& host);
  void submit();
  void back_off(std::string reason);
  [[nodiscard]] HostEntry entry_for(const std::string& job, const std::string& node) const;
  [[nodiscard]] std::string describe(std::size_t allocations) const;

  EventLoop& loop_;
  const Scheduler& scheduler_;
  Host& pattern_;
  SlurmCalls calls_;
  Hooks hooks_;
  std::map<NodeId, Allocation> allocations_;
  std::set<std::string> given_back_;  // the ids of those that are ending
  bool is_calling_ = false;
  bool has_looked_ = false;  // since its latest submission
  bool awaits_new_one_ = false;
  Time looked_at_{};
  Seconds look_period_{};
  Time submit_after_{};
  Seconds pause_{};
  std::string refusal_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace gpuherd
