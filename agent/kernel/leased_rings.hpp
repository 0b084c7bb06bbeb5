#pragma once

#include <unordered_set>

#include "gpuherd/agent/kernel/buffer_client.hpp"
#include "gpuherd/model/protocols/ring.hpp"

namespace gpuherd {

// The rings through which clients send small jobs straight to a worker.
class LeasedRings {
 public:
  // A job that was still in a ring when that closed.
  struct Leftover {
    WorkId id;
    SmallJob job;
    std::shared_ptr<const JobForm> form;  // null if the ring is damaged
    bool is_cancelled = false;
  };
  using OnClosed = std::function<void(BufferClient&, const std::vector<Leftover>&)>;

  LeasedRings(const Setup& setup, EventSink& events, TileScheduler& tiles, Workers& workers,
              OnClosed on_closed)
      : setup_(setup),
        events_(events),
        tiles_(tiles),
        workers_(workers),
        on_closed_(std::move(on_closed)) {}

  // `client` is null if it has gone.
  void lease(const LeaseForm& order, BufferClient* client,
             const std::shared_ptr<const JobForm>& form, const KernelRun& run);
  void recall(const RecallLease& order);

  // These two end the lease of the ring that has the job. The first is false if none has.
  bool await(const BufferClient& client, Ticket ticket);
  void cancel(const BufferClient& client, Ticket ticket);
  void cancel_all();
  void on_buffer_released(const BufferClient& client, ShareId buffer);
  void on_client_left(const BufferClient& client);

 private:
  struct OpenRing {
    LeaseId id;
    BufferClient* client;
    Ring ring;
    Fd workers_bell;    // so that the client hears of a worker's death from here alone
    WorkId first_work;  // for its jobs, which are older than whatever ends the lease
    std::unordered_map<FormId, std::shared_ptr<const JobForm>> forms;
    std::unordered_set<Ticket> cancelled;
  };

  bool begin_lease(const LeaseForm& order, BufferClient* client);
  void give_up(DeviceIndex device, bool is_urgent) {
    tiles_.give_up_lease(device, is_urgent, EventLoop::now());
  }
  // Once the worker has left it.
  void take_over_ring(DeviceIndex device);
  [[nodiscard]] std::optional<DeviceIndex> ring_with(const BufferClient& client,
                                                     Ticket ticket) const;

  const Setup& setup_;
  EventSink& events_;
  TileScheduler& tiles_;
  Workers& workers_;
  OnClosed on_closed_;
  std::map<DeviceIndex, OpenRing> leases_;
};

}  // namespace gpuherd
