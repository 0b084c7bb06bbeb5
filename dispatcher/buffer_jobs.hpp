#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "gpuherd/dispatcher/core.hpp"
#include "gpuherd/dispatcher/workers.hpp"

namespace gpuherd {

// Kernel jobs on clients' shared buffers. They live as long as their connection and stay out of the
// store. Nothing that a client sends is trusted to lie within its buffers.
class BufferJobs {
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
    friend class BufferJobs;

    struct Buffer {
      std::shared_ptr<const SharedFile> file;
      std::uint64_t bytes = 0;
    };

    std::function<void(const Reply&)> reply_;
    VisibleDevices visible_;
    JobId caller_;
    std::unordered_map<ShareId, Buffer> buffers_;
    std::map<std::string, std::shared_ptr<const KernelSource>> kernels_;
    std::unordered_map<Ticket, JobId> jobs_;
  };

  BufferJobs(const Core& core, Workers& workers) : core_(core), workers_(workers) {}

  // Their ids are above all that the store will ever give out.
  static bool owns(JobId job) { return job >= kFirstId; }

  void share(Client& client, ShareId id, Fd memfd);
  static void release(Client& client, ShareId id) { client.buffers_.erase(id); }
  static void define(Client& client, KernelSource source);
  void run(Client& client, RunOnBuffers request);
  void cancel(const Client& client, Ticket ticket);
  // Before the client is destroyed.
  void disconnect(Client& client);

  [[nodiscard]] const KernelRun& run_of(JobId job) const { return jobs_.at(job).run; }
  void close(CloseKernelJob order);
  void on_ended(const JobEnded& ended);

 private:
  static constexpr JobId kFirstId{std::uint64_t{1} << 62U};

  struct Job {
    Client* client;  // null once it has gone
    Ticket ticket;
    KernelRun run;
    std::vector<Share> shares;
  };

  static KernelRun bind(const Client& client, RunOnBuffers& request);

  Core core_;
  Workers& workers_;
  std::unordered_map<JobId, Job> jobs_;
  JobId last_id_ = kFirstId;
};

}  // namespace gpuherd
