#pragma once

#include <span>
#include <unordered_map>

#include "gpuherd/agent/kernel/job_order.hpp"
#include "gpuherd/agent/kernel/workers.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

struct SharedBuffer {
  std::shared_ptr<const SharedFile> file;
  std::uint64_t bytes = 0;
};
using SharedBuffers = std::unordered_map<ShareId, SharedBuffer>;

// A job as its client has sent it. Jobs in a ring keep its buffers, as any other job does.
struct JobForm {
  RunOnBuffers request;
  SharedBuffers buffers;
};

// One connection's buffers, kernels and jobs.
struct BufferClient {
  std::uint64_t number = 0;  // its own, and not 0
  std::function<void(const Reply&, std::span<const int>)> reply;
  std::function<AllocationId()> caller;  // the job that the client is a part of now, or 0
  VisibleDevices visible;
  SharedBuffers buffers;
  KernelSources kernels;
  std::unordered_map<Ticket, WorkId> jobs;
  JobOrder order;
};

}  // namespace gpuherd
