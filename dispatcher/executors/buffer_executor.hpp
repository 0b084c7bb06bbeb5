#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/dispatcher/executors/job_order.hpp"
#include "gpuherd/dispatcher/executors/workers.hpp"
#include "gpuherd/model/protocols/ring.hpp"

namespace gpuherd {

// Kernel jobs on clients' shared buffers. They live as long as their connection and stay out of the
// store. Nothing that a client sends is trusted to lie within its buffers.
class BufferExecutor final : public Executor {
  struct Buffer {
    std::shared_ptr<const SharedFile> file;
    std::uint64_t bytes = 0;
  };
  using Buffers = std::unordered_map<ShareId, Buffer>;

 public:
  // One connection's buffers, kernels and jobs.
  class Client {
   public:
    using Send = std::function<void(const Reply&, std::span<const int>)>;

    // `number` is not 0.
    Client(std::uint64_t number, Send reply) : number_(number), reply_(std::move(reply)) {}

    void introduce(VisibleDevices visible, JobId caller) {
      visible_ = std::move(visible);
      caller_ = caller;
    }

   private:
    friend class BufferExecutor;

    std::uint64_t number_;
    Send reply_;
    VisibleDevices visible_;
    JobId caller_;
    Buffers buffers_;
    KernelSources kernels_;
    std::unordered_map<Ticket, WorkId> jobs_;
    JobOrder order_;
  };

  BufferExecutor(const Setup& setup, EventLoop& loop, EventSink& events, Workers& workers)
      : setup_(setup), loop_(loop), events_(events), workers_(workers) {}

  void share(Client& client, ShareId id, Fd memfd);
  void release(Client& client, ShareId id);
  static void define(Client& client, KernelSource source);
  void run(Client& client, RunOnBuffers request);
  void cancel(Client& client, Ticket ticket);
  void cancel_all();
  // Before the client is destroyed.
  void disconnect(Client& client);

  void carry_out(const LeaseForm& order);
  void carry_out(const RecallLease& order);

  // Its jobs have nothing to open or to go on from, and their tiles are stopped for them.
  void start(AttemptId /*attempt*/, const Start& /*order*/, JobDescription /*job*/) override {}
  void resume(AttemptId /*attempt*/, const Resume& /*order*/, JobDescription /*job*/) override {}
  void abort(AttemptId /*attempt*/) override {}
  void close(AttemptId attempt, Close order) override;

 private:
  // As its client has sent it. Jobs in a ring keep its buffers, as any other job does.
  struct Form {
    RunOnBuffers request;
    Buffers buffers;
  };

  struct Job {
    Client* client;  // null once it has gone
    Ticket ticket;
    KernelRun run;
    std::shared_ptr<const Form> form;  // if it asks for a lease
    JobTerms terms;
    // Until its turn has come, the queue does not know it. It ends no sooner, whatever happens,
    // since later jobs wait for it in place of those that it waits for.
    bool is_in_queue = false;
    std::optional<BufferJobEnded> outcome;  // if it is not to run
  };

  struct Lease {
    LeaseId id;
    Client* client;
    Ring ring;
    Fd workers_bell;    // so that the client hears of a worker's death from here alone
    WorkId first_work;  // for its jobs, which are older than whatever ends the lease
    std::unordered_map<FormId, std::shared_ptr<const Form>> forms;
    std::unordered_set<Ticket> cancelled;
  };

  static ShareId share_of(const Buffers& buffers, const BoundArray& array, KernelRun& run);
  void prepare(Job& job, const Buffers& buffers, RunOnBuffers request) const;
  static KernelRun bind(const Client& client, const Buffers& buffers, Launch launch,
                        std::optional<Api> api);
  void admit(Client& client, const Buffers& buffers, RunOnBuffers request, WorkId id);

  // It recalls the lease of a job in a ring, to hear of its end.
  bool is_awaitable(const Client& client, Ticket ticket);
  void take_turns(Client& client);
  void copy_inputs_and_enter(WorkId id);
  void enter(WorkId id);
  void cancel(WorkId id);
  void end(WorkId id, BufferJobEnded outcome);
  bool begin_lease(const LeaseForm& order, Client* client);
  // Once the worker has left it.
  void take_over_ring(DeviceIndex device);
  // The device in whose ring that job waits.
  [[nodiscard]] std::optional<DeviceIndex> ring_with(const Client& client, Ticket ticket) const;

  const Setup& setup_;
  EventLoop& loop_;
  EventSink& events_;
  Workers& workers_;
  std::unordered_map<WorkId, Job> jobs_;
  std::map<DeviceIndex, Lease> leases_;
};

}  // namespace gpuherd
