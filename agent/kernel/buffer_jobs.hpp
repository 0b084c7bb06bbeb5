#pragma once

#include "gpuherd/agent/kernel/leased_rings.hpp"

namespace gpuherd {

// Kernel jobs on clients' shared buffers. They live as long as their connection, and stay out of
// the queue and the store. Nothing that a client sends is trusted to lie within its buffers.
class BufferJobs {
 public:
  BufferJobs(const Setup& setup, EventLoop& loop, EventSink& events, TileScheduler& tiles,
             Workers& workers);

  void share(BufferClient& client, ShareId id, Fd memfd);
  void release(BufferClient& client, ShareId id);
  static void define(BufferClient& client, KernelSource source);
  void run(BufferClient& client, RunOnBuffers request);
  void cancel(BufferClient& client, Ticket ticket);
  void cancel_all();
  // This must come before the client is destroyed.
  void disconnect(BufferClient& client);

  void carry_out(const LeaseForm& order);
  void carry_out(const RecallLease& order) { rings_.recall(order); }
  void close(CloseKernelJob order, std::vector<Share> shares);

  [[nodiscard]] bool has(WorkId job) const { return jobs_.contains(job); }
  [[nodiscard]] std::size_t count() const { return jobs_.size(); }

 private:
  struct Job {
    BufferClient* client;  // null once it has gone
    Ticket ticket;
    KernelRun run;
    std::shared_ptr<const JobForm> form;  // if it asks for a lease
    KernelRequest request;
    std::int32_t priority = 0;
    // The tile scheduler gets it only once its turn has come. It ends no sooner, whatever happens,
    // since later jobs wait for it in place of those that it waits for.
    bool is_scheduled = false;
    std::optional<BufferJobEnded> outcome;  // if it is not to run
  };

  void prepare(Job& job, const SharedBuffers& buffers, RunOnBuffers request) const;
  void admit(BufferClient& client, const SharedBuffers& buffers, RunOnBuffers request, WorkId id);
  void admit_leftovers(BufferClient& client, const std::vector<LeasedRings::Leftover>& leftovers);
  bool is_awaitable(const BufferClient& client, Ticket ticket);
  void take_turns(BufferClient& client);
  void copy_inputs_and_enter(WorkId id);
  void enter(WorkId id);
  void cancel(WorkId id);
  void end(WorkId id, BufferJobEnded outcome);

  const Setup& setup_;
  EventLoop& loop_;
  EventSink& events_;
  TileScheduler& tiles_;
  Workers& workers_;
  LeasedRings rings_;
  std::unordered_map<WorkId, Job> jobs_;
};

}  // namespace gpuherd
