#include "gpuherd/scheduler/reservations.hpp"

#include <utility>

namespace gpuherd {

Time free_by(const Node& node, DeviceIndex device, Claim claim) {
  std::vector<AllocationId> holders = node.device(device).holders;
  std::ranges::sort(holders, {}, [&](AllocationId holder) { return node.at(holder).ends_by; });
  DeviceBooking booking = node.booking(device);
  Time time = Time::min();
  for (auto holder = holders.begin(); holder != holders.end() && !booking.fits_now(claim);
       ++holder) {
    booking.unbook(node.at(*holder).slot.memory);
    time = node.at(*holder).ends_by;
  }
  return booking.fits_now(claim) ? time : Time::max();
}

Reservations::Reservations(const Node& node, const DecisionContext& context)
    : node_(node),
      context_(context),
      paused_(context.is_paused ? ~DeviceSet() : node.paused()),
      reservable_(node.host().total()) {
  reservable_ -= node.kept_by_suspended();
  if (!context.waiters.empty())
    reservable_ = least_of(reservable_, beside_waiters_.emplace(node, context.waiters).host());
  for (DeviceIndex device = 0; device < node.device_count(); ++device)
    unreserved_[device] =
        !node.grants().paused()[device] && node.device(device).why_set_aside().empty();
}

bool Reservations::is_offered(DeviceIndex device, const ResourceRequest& line, Claim claim,
                              Seconds limit) const {
  const DeviceBooking& booking = node_.booking(device);
  // A nested scheduler keeps to pauses itself, since it must finish what it has begun.
  if (line.is_elastic)
    return (unreserved_[device] || reserved_for_guests_[device]) &&
           (booking.fits_guest(claim) || booking.fits_in_time(claim));
  if (paused_[device]) return false;
  // A device that other programs fill may never be free, so it is not reserved. Nor is that of a
  // job which waits for others, as this may be one of them.
  if (unreserved_[device])
    return booking.fits_in_time(claim) &&
           (!beside_waiters_ || beside_waiters_->booking(device).fits_now(claim));
  const auto loan = lent_until_.find(device);
  return loan != lent_until_.end() && limit <= loan->second - context_.now &&
         booking.fits_now(claim);
}

bool Reservations::offers_enough(const ResourceRequest& line, const Match& match,
                                 const WaitingLine::Size& size, Claim claim) const {
  if (!size.host.fits_within(reservable_)) return false;
  if (size.limit != Seconds::max() && size.limit > node_.spec().ends_at - context_.now)
    return false;
  if (line.devices == 0 && !line.is_elastic) return !reserved_depths_.contains(line.depth);
  const auto offered = [&](DeviceIndex device) {
    return is_offered(device, line, claim, size.limit);
  };
  return std::cmp_greater_equal(std::ranges::count_if(match.devices, offered),
                                std::max(line.devices, 1U));
}

std::vector<DeviceIndex> Reservations::offered(const ResourceRequest& request,
                                               const Match& match) const {
  std::vector<DeviceIndex> devices = match.devices;
  std::erase_if(devices, [&](DeviceIndex device) {
    return !is_offered(device, request, request.memory, request.limit);
  });
  return devices;
}

Resources Reservations::host_room() const {
  Resources room = node_.host().free();
  room -= reserved_;
  return room;
}

bool Reservations::yield_to_guests(Rank rank) {
  bool has_yielded = false;
  for (DeviceIndex device = 0; device < node_.device_count(); ++device) {
    const Allocation* guest = node_.device(device).guest;
    if (guest == nullptr || guest->is_idle || guest->rank >= rank) continue;
    has_yielded |= lent_until_.erase(device) > 0 || unreserved_[device];
    unreserved_.reset(device);
  }
  return has_yielded;
}

void Reservations::reserve_devices(const ResourceRequest& request,
                                   const std::vector<DeviceIndex>& devices) {
  const bool may_lend = context_.policy.plans_ahead && !request.is_elastic;
  Time starts_by = may_lend ? context_.now : Time::max();
  for (auto device = devices.begin(); device != devices.end() && starts_by != Time::max(); ++device)
    starts_by = std::max(starts_by, free_by(node_, *device, request.memory));
  for (const DeviceIndex device : devices) {
    if (starts_by == Time::max() || !node_.booking(device).fits_now(0)) {
      lent_until_.erase(device);
    } else {
      Time& until = lent_until_[device];
      until = unreserved_[device] ? starts_by : std::min(until, starts_by);
    }
    if (request.is_elastic) reserved_for_guests_.set(device);
    unreserved_.reset(device);
  }
}

void Reservations::reserve_host(const Resources& needs) {
  reserved_ += needs;
}

void Reservations::note_shortfall(const Resources& needs) {
  const Resources room = host_room();
  for (const Resource resource : kResources) {
    if (needs[resource] > room[resource]) reservable_[resource] = 0;
  }
}

}  // namespace gpuherd
