#pragma once

#include "gpuherd/dispatcher/server/projects.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"

namespace gpuherd {

// Stands before a runner, and notes which code each attempt runs. Where that is not known yet, the
// start waits for it, but no longer than a second.
class CodeRecorder final : public Runner {
 public:
  CodeRecorder(const Setup& setup, EventLoop& loop, Projects& projects, EventSink& events,
               std::function<Runner&()> inner)
      : loop_(loop),
        store_(setup.code_store()),
        projects_(projects),
        events_(events),
        inner_(std::move(inner)) {}

  // Before the start is stored, so that the code costs no commit of its own.
  void foresee(AttemptId attempt, JobDescription& job);

  void start(AttemptId attempt, const Start& order, JobDescription job) override;
  void recover(AttemptId attempt, const Recover& order, JobDescription job) override {
    inner_().recover(attempt, order, std::move(job));
  }
  void stop(AttemptId attempt) override;
  void move(AttemptId attempt, const Move& order) override;
  void revoke(AllocationId allocation) override { inner_().revoke(allocation); }

 private:
  struct Waiting {
    AttemptId attempt;
    Start order;
    JobDescription job;
    std::unique_ptr<Timer> patience;
  };
  using Step = std::pair<std::string, std::string>;  // from one id to another

  // False if the two have yet to be compared.
  bool record(AttemptId attempt, const std::optional<Code>& submitted, const Projects::Found& code);
  void compare(const Step& step, Callback then);
  void go_on(AttemptId attempt);

  EventLoop& loop_;
  CodeStore store_;
  Projects& projects_;
  EventSink& events_;
  std::function<Runner&()> inner_;
  std::map<WorkId, Waiting> waiting_;
  std::map<Step, std::string> changed_files_;
};

}  // namespace gpuherd
