#include "gpuherd/agent/kernel/tiles/tile_scheduler.hpp"

#include "gpuherd/scheduler/explain.hpp"
#include "gpuherd/scheduler/room.hpp"

namespace gpuherd {

void TileScheduler::add_new_devices() {
  for (DeviceIndex device = crew_.workers.size(); device < crew_.node.device_count(); ++device)
    crew_.workers.emplace_back(device);
  crew_.rates = RateBook(crew_.node.spec().devices);
}

ResourceRequest TileScheduler::request_for(KernelRequest request) {
  return {.task = std::make_shared<KernelTask>(KernelTask{{this}, std::move(request)})};
}

void TileScheduler::submit(WorkId id, Rank rank, const NestedTask& task) {
  jobs_.add(id, rank, static_cast<const KernelTask&>(task).request);
}

std::vector<NestedScheduler::RankedRequest> TileScheduler::update_allocations(
    const DecisionContext& context) {
  is_paused_ = context.is_paused;
  jobs_.act_on_deadlines(context.now);
  for (WorkerTrack& worker : crew_.workers) worker.act_on_deadlines(context.now, crew_.orders);
  return allocations_.update(context);
}

void TileScheduler::decide(const DecisionContext& context) {
  KernelAccess access = allocations_.settle(context);
  if (!jobs_.waiting_teams().empty()) teams_.form_teams(access, context.now);
  handout_.serve_queue(access, context);
}

std::optional<Time> TileScheduler::next_deadline() const {
  Time next =
      std::min({jobs_.next_deadline(), handout_.next_deadline(), allocations_.next_deadline()});
  for (const WorkerTrack& worker : crew_.workers)
    next = std::min(next, worker.next_deadline().value_or(Time::max()));
  return next != Time::max() ? std::optional(next) : std::nullopt;
}

void TileScheduler::take_orders(TileOrders& orders) {
  orders.clear();
  orders.swap(crew_.orders);
}

std::string TileScheduler::explain(WorkId id) const {
  const KernelJob* job = jobs_.find(id);
  if (job == nullptr || !job->queued) return "";
  if (is_paused_ && !job->begun) return "the queue is paused";
  const Node& node = crew_.node;
  const ResourceRequest least{.devices = job->begun ? 0U : 1U, .is_elastic = true};
  if (job->request.team) {
    const std::string arbiters = node.grants().why_waiting(least, {});
    return arbiters.empty() ? teams_.explain(*job) : arbiters;
  }
  std::vector<DeviceIndex> devices;
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    if (!job->request.devices[device]) continue;
    const DeviceState& state = node.device(device);
    if (job->begun && state.guest != nullptr && state.why_set_aside().empty()) return "";
    devices.push_back(device);
  }
  const std::string why = explain_devices(node, least, devices, std::nullopt);
  return why.empty() && !job->begun ? "waits for its turn" : why;
}

bool TileScheduler::fits_beside(const NestedTask& task,
                                const std::set<AllocationId>& lasting) const {
  return fits_beside(static_cast<const KernelTask&>(task).request, lasting);
}

bool TileScheduler::fits_beside(const KernelRequest& request,
                                const std::set<AllocationId>& lasting) const {
  const Room room(crew_.node, lasting);
  const DeviceSet own = crew_.devices_of(request.caller);
  std::vector<std::uint64_t> rooms;
  bool has_device = false;
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    if (!request.devices[device]) continue;
    const DeviceBooking& booking = room.booking(device);
    has_device |= own[device] || booking.fits_guest(kGuestBytes);
    rooms.push_back(room_beside_worker(
        own[device] ? room_in_own_device(crew_, request.caller, device) : booking.room_now(),
        booking.memory_bytes()));
  }
  // A job whose devices are gone is kept out by nobody.
  return request.team ? request.team->fits(rooms) : has_device || rooms.empty();
}

}  // namespace gpuherd
