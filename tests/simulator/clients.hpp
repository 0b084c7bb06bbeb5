// Simulated users: they make random requests, and hold the dispatcher to its answers.
#pragma once

#include <list>
#include <memory>

#include "gpuherd/dispatcher/server/admission.hpp"
#include "gpuherd/dispatcher/server/history.hpp"
#include "simulator/crashes.hpp"
#include "simulator/fake_executors.hpp"

namespace gpuherd::simulation {

// All that a crash destroys.
struct FakeDispatcher {
  FakeDispatcher(const Setup& setup, World& world, const SchedulerLimits& limits)
      : store(setup.folder.database(), false),
        loop(store, specs_of(setup.devices), limits, std::to_string(world.boots)),
        workers(world, loop, mail),
        files(world, loop, mail, workers),
        commands(world, loop, mail, workers),
        history(setup, store, loop),
        admission(setup, store, loop) {}

  Store store;
  JobLoop loop;
  Mailbox mail;
  FakeWorkers workers;
  FakeFiles files;
  FakeCommands commands;
  History history;
  Admission admission;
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
