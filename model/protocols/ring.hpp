// The shared memory through which a client hands small jobs to the worker that it has a lease on.
// Anything in it may have been scribbled on, so the worker and the dispatcher trust none of it.
#pragma once

#include <chrono>
#include <cstdint>

#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/model/jobs/small_job.hpp"

namespace gpuherd {

// Jobs are numbered from 0, and are done in that order.
class Ring {
 public:
  enum class Side : std::uint8_t { client, worker };

  static Fd create_memory();
  // `bell` is this side's end of a socket that joins client and worker.
  Ring(int memory, Fd bell);

  // For the client. False once it is closed.
  bool push(const SmallJob& job, std::uint64_t number);
  // For the worker: all jobs before `end` have succeeded.
  void finish(std::uint64_t end, std::chrono::nanoseconds each);
  // For the dispatcher.
  void close();

  [[nodiscard]] bool is_closed() const;
  [[nodiscard]] std::uint64_t submitted() const;
  [[nodiscard]] std::uint64_t done() const;
  // What a job of the worker's latest batch took.
  [[nodiscard]] std::chrono::nanoseconds time_per_job() const;
  [[nodiscard]] SmallJob job(std::uint64_t number) const;

  // A side that has said so, and has then looked once more, may wait for its bell.
  void announce_sleep(Side own);
  [[nodiscard]] int bell() const { return bell_.get(); }
  // False if the other end has been closed.
  bool wake_up(Side own, bool has_rung);

 private:
  struct Layout;

  void wake(Side other) const;

  Mapping mapping_;
  Layout* shared_;
  Fd bell_;
};

}  // namespace gpuherd
