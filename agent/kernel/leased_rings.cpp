#include "gpuherd/agent/kernel/leased_rings.hpp"

#include <algorithm>
#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/socket.hpp"

namespace gpuherd {
namespace {

// The numbers of the jobs that are not done.
Interval unfinished_in(const Ring& ring) {
  const std::uint64_t done = ring.done();
  return {done, std::min(ring.submitted(), done + kMaxBufferJobsPerClient)};
}

}  // namespace

void LeasedRings::lease(const LeaseForm& order, BufferClient* client,
                        const std::shared_ptr<const JobForm>& form, const KernelRun& run) {
  if (order.begins_lease && !begin_lease(order, client))
    return tiles_.outcomes().on_tile_ended(order.device, {order.lease}, EventLoop::now());
  const auto found = leases_.find(order.device);
  if (found == leases_.end() || client == nullptr) return;
  OpenRing& lease = found->second;
  const FormId id = form->request.form;
  if (lease.forms.contains(id)) return;
  if (lease.forms.size() == kMaxForms) return give_up(order.device, false);
  // The lease would keep the memory of such a buffer.
  const auto is_released = [&](const auto& entry) {
    return !client->buffers.contains(entry.first);
  };
  if (std::ranges::any_of(form->buffers, is_released)) return;
  lease.forms.emplace(id, form);
  workers_.add_form(order.device, id, run);
  client->reply(FormLeased{order.lease, id, order.devices}, {});
}

bool LeasedRings::await(const BufferClient& client, Ticket ticket) {
  const std::optional<DeviceIndex> device = ring_with(client, ticket);
  if (device) give_up(*device, false);
  return device.has_value();
}

void LeasedRings::cancel(const BufferClient& client, Ticket ticket) {
  const std::optional<DeviceIndex> device = ring_with(client, ticket);
  if (!device) return;
  leases_.at(*device).cancelled.insert(ticket);
  give_up(*device, true);
}

void LeasedRings::cancel_all() {
  for (const auto& [device, lease] : leases_) give_up(device, true);
}

void LeasedRings::on_buffer_released(const BufferClient& client, ShareId buffer) {
  const auto has_it = [&](const auto& form) { return form.second->buffers.contains(buffer); };
  for (const auto& [device, lease] : leases_) {
    if (lease.client == &client && std::ranges::any_of(lease.forms, has_it)) give_up(device, false);
  }
}

void LeasedRings::on_client_left(const BufferClient& client) {
  for (auto& [device, lease] : leases_) {
    if (lease.client != &client) continue;
    lease.client = nullptr;
    give_up(device, true);
  }
}

bool LeasedRings::begin_lease(const LeaseForm& order, BufferClient* client) try {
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
  leases_.emplace(order.device,
                  OpenRing{order.lease, client, std::move(ring), std::move(workers_bell),
                           events_.new_work_ids(kMaxBufferJobsPerClient)});
  client->reply(LeaseBegan{order.lease, device.id, may_spin}, for_client);
  return true;
} catch (const Error& error) {
  log("cannot lease {}: {}", setup_.devices[order.device].id, error.what());
  return leases_.contains(order.device);
}

void LeasedRings::recall(const RecallLease& order) {
  const auto lease = leases_.find(order.device);
  if (lease == leases_.end()) return;
  lease->second.ring.close();
  workers_.end_lease(order.device);
}

void LeasedRings::take_over_ring(DeviceIndex device) {
  const auto node = leases_.extract(device);
  OpenRing& lease = node.mapped();
  lease.ring.close();
  if (lease.client == nullptr) return;
  BufferClient& client = *lease.client;
  client.reply(LeaseEnded{lease.id}, {});
  const Interval left = unfinished_in(lease.ring);
  std::vector<Leftover> leftovers;
  for (std::uint64_t i = 0; i < left.size(); ++i) {
    const SmallJob job = lease.ring.job(left.begin + i);
    const auto form = lease.forms.find(job.form);
    leftovers.push_back({{lease.first_work.value + i},
                         job,
                         form != lease.forms.end() ? form->second : nullptr,
                         lease.cancelled.contains(job.ticket)});
  }
  on_closed_(client, leftovers);
}

std::optional<DeviceIndex> LeasedRings::ring_with(const BufferClient& client, Ticket ticket) const {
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
