// Internal to the library.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <set>

#include "gpuherd/client/client.hpp"
#include "gpuherd/client/connection.hpp"
#include "gpuherd/client/leases.hpp"
#include "gpuherd/client/overlaps.hpp"

namespace gpuherd {

// One connection, shared by threads. Of those that wait, one reads for all.
class Exchange {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Exchange(Connection connection);

  // A dispatcher that has gone shows in the results, not here.
  void send(const Request& request, std::span<const int> descriptors = {});
  void flush();
  // Once there is room for the job. Unless that goes into a ring, `flush` sends it.
  Ticket enqueue(const RunOnBuffers& request, const std::shared_ptr<Result>& result);
  void release_buffer(ShareId buffer);
  bool wait(Ticket ticket, const Result& result, Clock::time_point deadline);

  // Both throw past the dispatcher's limit, which would cost the connection.
  void count_buffer();
  void define_kernel(const std::string& id, const KernelSource& source);

 private:
  bool read_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done,
                  Clock::time_point deadline);
  void queue_outbox();
  [[nodiscard]] Ticket oldest_under_way() const;
  void note(Reply& reply);
  void note(const LeaseBegan& began);
  std::vector<Reply> read_replies(bool awaits_reply, Clock::time_point deadline);

  [[nodiscard]] bool await_workers(Clock::time_point deadline) const;

  Channel channel_;
  pid_t dispatcher_;
  // For the thread that reads: why and when the connection broke.
  std::string break_;
  std::chrono::milliseconds dispatcher_started_;  // since the boot
  Clock::time_point broken_at_;
  std::mutex sending_;
  std::atomic<bool> has_unsent_ = false;
  std::set<std::string> kernels_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool reading_ = false;
  std::string loss_;  // the same, once no worker can write any more
  Ticket last_ticket_;
  PendingJobs pending_;  // those that the dispatcher will answer for
  Leases leases_;
  // Until the program has seen one of these fail, or a later job, their readers are skipped.
  std::set<Ticket> unseen_failures_;
  Overlaps overlaps_{[this](Ticket ticket) {
    return leases_.is_under_way(ticket) || pending_.contains(ticket) ||
           unseen_failures_.contains(ticket);
  }};
  // In the order of their tickets, so that no job arrives before one that it waits for.
  std::vector<RunOnBuffers> outbox_;
  std::size_t buffers_ = 0;
};

}  // namespace gpuherd
