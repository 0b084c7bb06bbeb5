// An executor runs one kind of work. It takes effects and reports events, and sees neither the
// store nor the placement.
#pragma once

#include <functional>
#include <memory>

#include "gpuherd/dispatcher/queue/effects.hpp"
#include "gpuherd/model/jobs/job_record.hpp"

namespace gpuherd {

// What a stored job is to do.
struct JobDescription {
  JobId id;
  JobSpec spec;
  std::shared_ptr<const SubmissionRecord> origin;
  // As it was typed, before a sweep's values went into it.
  std::string group_name;
  KernelSources kernels;  // the user's own
};

class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  // An Error from either ends the attempt.
  virtual void start(AttemptId attempt, const Start& order, JobDescription job) = 0;
  virtual void resume(AttemptId attempt, const Resume& order, JobDescription job) = 0;
  // These two may come for an attempt that it was never given.
  virtual void abort(AttemptId attempt) = 0;
  virtual void close(AttemptId attempt, Close order) = 0;
  // Only for commands.
  virtual void move(AttemptId /*attempt*/, const Move& /*order*/) {}
};

// An executor's way back to the queue.
class EventSink {
 public:
  EventSink() = default;
  EventSink(const EventSink&) = delete;
  EventSink& operator=(const EventSink&) = delete;
  virtual ~EventSink() = default;

  virtual void report(Event event) = 0;
  // Once all that has been reported so far is stored.
  virtual void when_stored(std::function<void()> action) = 0;
  // The first of that many.
  virtual WorkId new_work_ids(std::uint64_t count) = 0;
};

// In the loop, it follows the executors of the alternatives of JobSpec::work.
inline constexpr ExecutorId kBufferExecutor = 2;

}  // namespace gpuherd
