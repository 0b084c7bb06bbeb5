// Simulated users: they make random requests, and hold the dispatcher to its answers.
#pragma once

#include <list>
#include <memory>

#include "gpuherd/dispatcher/server/admission.hpp"
#include "gpuherd/dispatcher/server/history.hpp"
#include "gpuherd/dispatcher/server/job_edits.hpp"
#include "simulator/crashes.hpp"
#include "simulator/fake_runners.hpp"

namespace gpuherd::simulation {

// All that a crash destroys.
struct FakeDispatcher {
  FakeDispatcher(const Setup& setup, World& world, const FakeLab& lab, const NodeSpec& spec,
                 std::size_t slice)
      : store(setup.folder.database(), false),
        scheduler({.keep_warm = Seconds(5)}),
        node(scheduler.set_node(kLocalNode, std::make_shared<NodeSpec>(spec))),
        loop(store, scheduler,
             {.slice = slice, .least_run = Seconds(1), .boot = std::to_string(world.boots)}),
        agent{world, loop, scheduler, lab},
        history(setup, store, loop),
        terms(setup, store, loop, tiles) {
    scheduler.nest(tiles);
  }

  Runner& runner(RunnerId id) {
    if (id == kKernelRunner) return kernels;
    return processes;
  }

  Store store;
  Scheduler scheduler;
  Node& node;
  TileScheduler tiles{node, 3};
  JobLoop loop;
  FakeAgent agent;
  FakeKernels kernels{agent, tiles};
  FakeProcesses processes{agent, kernels};
  History history;
  TermsBuilder terms;
  Admission admission{store, loop, terms};
  JobEdits edits{store, loop, terms, admission};
};

class Clients {
 public:
  Clients(World& world, CrashCounts& counts) : world_(world), counts_(counts) {}

  void ask_anything(FakeDispatcher& dispatcher);
  void set_held(FakeDispatcher& dispatcher, JobRange jobs, bool held);
  // A submission that had no answer is sent again, with the same token.
  void reconnect(FakeDispatcher& dispatcher);

  void on_change(const JobChange& change, std::int64_t now);
  [[nodiscard]] bool await_answers() const { return !unanswered_.empty(); }

 private:
  struct Sent {
    Submit request;
    std::vector<TrueJob*> jobs;
  };

  JobSpec any_job();
  void add_dependency(Sent& sent, std::size_t position);
  void submit(FakeDispatcher& dispatcher);
  void send(FakeDispatcher& dispatcher, std::list<Sent>::iterator sent);
  void suspend(FakeDispatcher& dispatcher, JobRange jobs);
  void cancel(FakeDispatcher& dispatcher, JobRange jobs);
  void update(FakeDispatcher& dispatcher, JobRange jobs, const JobEdit& edit);
  void retry(FakeDispatcher& dispatcher, JobRange jobs);
  void clean(FakeDispatcher& dispatcher, JobRange jobs);
  JobEdit any_edit(JobId end);
  [[nodiscard]] std::vector<TrueJob*> known_among(const JobRanges& jobs) const;

  World& world_;
  CrashCounts& counts_;
  std::list<Sent> unanswered_;
  std::vector<Sent> accepted_;
  std::int64_t now_ = 0;
  std::uint64_t releases_asked_ = 0;
};

}  // namespace gpuherd::simulation
