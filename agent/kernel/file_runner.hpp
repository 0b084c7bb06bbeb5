#pragma once

#include <memory>
#include <unordered_map>

#include "gpuherd/agent/kernel/workers.hpp"
#include "gpuherd/model/jobs/file_plan.hpp"

namespace gpuherd {

// Kernel jobs on files, from opening their inputs to publishing their outputs. The queue notes when
// the outputs are sealed, so that a job whose input is its output is never applied twice. Users'
// paths are touched only in the background, where a hang costs that job alone.
class FileRunner final : public Runner {
 public:
  FileRunner(const Setup& setup, EventLoop& loop, EventSink& events, TileScheduler& tiles,
             Workers& workers)
      : setup_(setup), loop_(loop), events_(events), tiles_(tiles), workers_(workers) {}

  void start(AttemptId attempt, const Start& order, JobDescription description) override;
  void recover(AttemptId attempt, const Recover& order, JobDescription description) override;
  void stop(AttemptId attempt) override;
  void close(CloseKernelJob order, std::vector<Share> shares);

 private:
  enum class Stage : std::uint8_t { opening, computing, closing, ended };

  struct Job {
    AttemptId attempt;
    JobDescription description;
    Stage stage = Stage::opening;
    FilePlan plan;
    KernelRun run;
    std::string failure;  // of publishing
    std::optional<Timer> timer;
    bool ends_soon = false;
  };
  using Handle = std::shared_ptr<Job>;

  void open_files(const Handle& job, const std::weak_ptr<Job>& earlier);
  void on_opened(const Handle& job);
  void seal(const Handle& job);
  void publish(const Handle& job);
  void discard(const Handle& job, JobState outcome, const std::string& reason);
  // In case the file system does not answer.
  void end_soon(const Handle& job, JobState outcome, const std::string& reason);
  void end_after(Seconds time, const Handle& job, JobState outcome, const std::string& reason);
  void limit_closing(const Handle& job);
  void end(const Handle& job, JobState outcome, const std::string& reason);

  const Setup& setup_;
  EventLoop& loop_;
  EventSink& events_;
  TileScheduler& tiles_;
  Workers& workers_;
  std::unordered_map<WorkId, Handle> jobs_;
  // An attempt that has ended lives on for as long as a file system holds it up.
  std::unordered_map<JobId, std::weak_ptr<Job>> ended_;
};

}  // namespace gpuherd
