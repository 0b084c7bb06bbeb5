#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "gpuherd/dispatcher/executors/workers.hpp"

namespace gpuherd {

// Kernel jobs on clients' shared buffers. They live as long as their connection and stay out of the
// store. Nothing that a client sends is trusted to lie within its buffers.
class BufferExecutor final : public Executor {
 public:
  // One connection's buffers, kernels and jobs.
  class Client {
   public:
    explicit Client(std::function<void(const Reply&)> reply) : reply_(std::move(reply)) {}

    void introduce(VisibleDevices visible, JobId caller) {
      visible_ = std::move(visible);
      caller_ = caller;
    }

   private:
    friend class BufferExecutor;

    struct Buffer {
      std::shared_ptr<const SharedFile> file;
      std::uint64_t bytes = 0;
    };

    std::function<void(const Reply&)> reply_;
    VisibleDevices visible_;
    JobId caller_;
    std::unordered_map<ShareId, Buffer> buffers_;
    KernelSources kernels_;
    std::unordered_map<Ticket, WorkId> jobs_;
  };

  BufferExecutor(const Setup& setup, EventSink& events, Workers& workers)
      : setup_(setup), events_(events), workers_(workers) {}

  void share(Client& client, ShareId id, Fd memfd);
  static void release(Client& client, ShareId id) { client.buffers_.erase(id); }
  static void define(Client& client, KernelSource source);
  void run(Client& client, RunOnBuffers request);
  void cancel(const Client& client, Ticket ticket);
  // Before the client is destroyed.
  void disconnect(Client& client);

  // Its jobs have nothing to open or to go on from, and their tiles are stopped for them.
  void start(AttemptId /*attempt*/, const Start& /*order*/, JobDescription /*job*/) override {}
  void resume(AttemptId /*attempt*/, const Resume& /*order*/, JobDescription /*job*/) override {}
  void abort(AttemptId /*attempt*/) override {}
  void close(AttemptId attempt, Close order) override;

 private:
  struct Job {
    Client* client;  // null once it has gone
    Ticket ticket;
    KernelRun run;
  };

  static ShareId share_of(const Client& client, const BoundArray& array, KernelRun& run);
  static KernelRun bind(const Client& client, RunOnBuffers& request);

  const Setup& setup_;
  EventSink& events_;
  Workers& workers_;
  std::unordered_map<WorkId, Job> jobs_;
};

}  // namespace gpuherd
