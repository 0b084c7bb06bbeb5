// Kernel jobs on memory that is shared with the workers, so that nothing is copied on the host.
//
//   gpuherd::Client client;
//   auto x = client.allocate<float>(n), y = client.allocate<float>(n);
//   client.submit(gpuherd::square_root(x, y)).get();
//
// Everything here may be used from several threads. No thread is started: whoever waits for a
// Future reads the replies for all of them.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gpuherd/client/steps.hpp"
#include "gpuherd/client/task.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

class Exchange;

struct Result {
  JobState state = JobState::queued;  // `lost` if the dispatcher has gone
  std::string reason;
  std::vector<Share> shares;
  StepsSummary steps;  // of steps that have succeeded
  std::vector<std::string> warnings;
};

// Once a job has ended, in whatever way, no worker touches its buffers any more.
class Future {
 public:
  // Waits; a job that failed is a value here.
  [[nodiscard]] const Result& wait() const&;
  [[nodiscard]] Result wait() const&& { return wait(); }
  // Waits, and throws an Error unless the job succeeded.
  void get() const;
  // Whether the job has ended within that time.
  [[nodiscard]] bool wait_for(std::chrono::milliseconds limit) const;
  // Asks for the job to end; it may still succeed. It ends no sooner than those that it waits for.
  void cancel() const;

 private:
  friend class Client;

  Future(std::shared_ptr<Exchange> exchange, Ticket ticket, std::shared_ptr<Result> result)
      : exchange_(std::move(exchange)), ticket_(ticket), result_(std::move(result)) {}

  std::shared_ptr<Exchange> exchange_;
  Ticket ticket_;
  std::shared_ptr<Result> result_;
};

// The connection lasts as long as the Client or any of its Buffers and Futures. Jobs that are still
// under way then are cancelled.
class Client {
 public:
  // Starts a dispatcher if none runs.
  explicit Client(const StateFolder& folder = StateFolder::from_environment());

  // Zeroed. A buffer is registered with a GPU at its first use, so reuse it.
  template <Element T>
  Buffer<T> allocate(std::size_t count) {
    return Buffer<T>(allocate_bytes(count, sizeof(T)));
  }

  // For memory of your own: a memfd whose size is sealed.
  std::shared_ptr<const SharedMemory> share(int memfd);

  // See load_kernel in kernel_source.hpp. Compile errors come with the first job.
  KernelHandle load(const KernelSource& source);

  // Jobs that overlap in a buffer run in the order of their submission, unless both only read it.
  // Both block while this client has 4,096 jobs under way.
  Future submit(const Task& task);
  std::vector<Future> submit(std::span<const Task> tasks);

 private:
  std::shared_ptr<const SharedMemory> allocate_bytes(std::size_t count, std::size_t element_bytes);
  Future enqueue(const Task& task);

  std::shared_ptr<Exchange> exchange_;
};

}  // namespace gpuherd
