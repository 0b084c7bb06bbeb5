// BufferExecutor: the rings of leases, and the jobs that are left in them.
#include <algorithm>
#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/dispatcher/executors/buffer_executor.hpp"

namespace gpuherd {
namespace {

// The numbers of the jobs that are not done.
Interval unfinished_in(const Ring& ring) {
  const std::uint64_t done = ring.done();
  return {done, std::min(ring.submitted(), done + kMaxBufferJobsPerClient)};
}

}  // namespace

void BufferExecutor::carry_out(const LeaseForm& order) {
  const Job& job = jobs_.at(order.job);
  if (order.begins_lease && !begin_lease(order, job.client))
    return events_.report(TileReported{order.device, {order.lease}});
  const auto found = leases_.find(order.device);
  if (found == leases_.end() || job.client == nullptr) return;
  Lease& lease = found->second;
  const Form& form = *job.form;
  if (lease.forms.contains(form.request.form)) return;
  if (lease.forms.size() == kMaxForms) return events_.report(LeaseGivenUp{order.device});
  // Or the lease would keep its memory.
  const auto is_released = [&](const auto& entry) {
    return !job.client->buffers_.contains(entry.first);
  };
  if (std::ranges::any_of(form.buffers, is_released)) return;
  lease.forms.emplace(form.request.form, job.form);
  workers_.add_form(order.device, form.request.form, job.run);
  job.client->reply_(FormLeased{order.lease, form.request.form, order.devices}, {});
}

bool BufferExecutor::begin_lease(const LeaseForm& order, Client* client) try {
  if (client == nullptr || !workers_.pid_of(order.device)) return false;
  const Device& device = setup_.devices[order.device];
  // Each lease may keep a client and a worker spinning.
  const bool may_spin = !device.is_cpu() && allowed_cpu_count() >= 2 * (leases_.size() + 2);
  const Fd memory = Ring::create_memory();
  auto [clients_bell, workers_bell] = socket_pair();
  const std::array for_client{memory.get(), clients_bell.get()};
  Ring ring(memory.get(), std::move(clients_bell));
  workers_.begin_lease(order.device, {order.lease, may_spin},
                       std::array{memory.get(), workers_bell.get()},
                       [this, device = order.device] { take_over_ring(device); });
  leases_.emplace(order.device, Lease{order.lease, client, std::move(ring), std::move(workers_bell),
                                      events_.new_work_ids(kMaxBufferJobsPerClient)});
  client->reply_(LeaseBegan{order.lease, device.id, may_spin}, for_client);
  return true;
} catch (const Error& error) {
  log("cannot lease {}: {}", setup_.devices[order.device].id, error.what());
  return leases_.contains(order.device);
}

void BufferExecutor::carry_out(const RecallLease& order) {
  const auto lease = leases_.find(order.device);
  if (lease == leases_.end()) return;
  lease->second.ring.close();
  workers_.end_lease(order.device);
}

void BufferExecutor::take_over_ring(DeviceIndex device) {
  const auto node = leases_.extract(device);
  Lease& lease = node.mapped();
  lease.ring.close();
  if (lease.client == nullptr) return;
  Client& client = *lease.client;
  client.reply_(LeaseEnded{lease.id}, {});
  const Interval left = unfinished_in(lease.ring);
  for (std::uint64_t i = 0; i < left.size(); ++i) {
    const SmallJob job = lease.ring.job(left.begin + i);
    const auto form = lease.forms.find(job.form);
    if (const bool is_cancelled = lease.cancelled.contains(job.ticket);
        is_cancelled || form == lease.forms.end()) {
      client.order_.on_ended(job.ticket, false);
      client.reply_(is_cancelled
                        ? BufferJobEnded{job.ticket, JobState::cancelled}
                        : BufferJobEnded{job.ticket, JobState::failed, "its ring has been damaged"},
                    {});
    } else {
      RunOnBuffers request = form->second->request;
      request.ticket = job.ticket;
      // With other rows it would give the form another limit than the client knows.
      request.form = {};
      job.fill_in(request.launch);
      admit(client, form->second->buffers, std::move(request), {lease.first_work.value + i});
    }
  }
  client.order_.on_ring_closed([&](Ticket ticket) { return is_awaitable(client, ticket); });
  take_turns(client);
}

std::optional<DeviceIndex> BufferExecutor::ring_with(const Client& client, Ticket ticket) const {
  for (const auto& [device, lease] : leases_) {
    const Interval left = lease.client == &client ? unfinished_in(lease.ring) : Interval();
    const Ring& ring = lease.ring;
    for (std::uint64_t number = left.begin; number < left.end; ++number) {
      if (ring.job(number).ticket == ticket) return device;
    }
  }
  return std::nullopt;
}

}  // namespace gpuherd
