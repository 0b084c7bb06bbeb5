#include "gpuherd/worker/steps/courier.hpp"

#include <utility>

namespace gpuherd {

Courier::Courier(Backend& backend, Team& team, Mover& mover, const DeviceMemory& outbox)
    : team_(team), mover_(mover), outbox_(outbox) {
  constexpr std::size_t kHandleBytes = 256;
  const std::string own = backend.export_memory(outbox);
  std::string padded = static_cast<char>(own.size()) + own;
  padded.resize(kHandleBytes);
  bool reaches_all = true;
  for (const std::string& handle : team.gather(padded)) {
    const bool is_own = outboxes_.size() == team.me();
    outboxes_.push_back(
        is_own ? nullptr
               : backend.import_memory(handle.substr(1, static_cast<unsigned char>(handle[0]))));
    reaches_all &= is_own || outboxes_.back() != nullptr;
  }
  if (std::ranges::count(team.gather(reaches_all ? "y" : "n"), "n") > 0) outboxes_.clear();
}

std::vector<std::vector<Courier::Parcel>> Courier::rounds_of(
    const std::vector<Transfer>& transfers) const {
  std::vector<std::vector<Parcel>> rounds;
  std::vector<std::uint64_t> sent(team_.size());
  for (const Transfer& transfer : transfers) {
    for (Interval left = transfer.bytes; !left.empty();) {
      const std::size_t round = sent[transfer.from] / Team::kSlotBytes;
      const std::size_t offset = sent[transfer.from] % Team::kSlotBytes;
      const Interval bytes = left.within({left.begin, left.begin + Team::kSlotBytes - offset});
      rounds.resize(std::max(rounds.size(), round + 1));
      rounds[round].push_back({&transfer, bytes, offset});
      sent[transfer.from] += aligned(bytes.size());
      left.begin = bytes.end;
    }
  }
  return rounds;
}

void Courier::send(const Parcel& parcel, const DeviceRange& from) {
  Stream& stream = mover_.stream();
  const std::size_t bytes = parcel.bytes.size();
  if (is_direct())
    return stream.copy(outbox_, team_.slot_offset() + parcel.offset, *from.memory, from.offset,
                       bytes);
  stream.download(team_.slot_of(team_.me()).subspan(parcel.offset, bytes), *from.memory,
                  from.offset);
}

void Courier::receive(const Parcel& parcel, const DeviceRange& to) {
  Stream& stream = mover_.stream();
  const std::size_t sender = parcel.transfer->from;
  const std::size_t bytes = parcel.bytes.size();
  team_.await(sender);
  if (is_direct())
    return stream.copy(*to.memory, to.offset, *outboxes_[sender],
                       team_.slot_offset() + parcel.offset, bytes);
  stream.upload(*to.memory, to.offset, team_.slot_of(sender).subspan(parcel.offset, bytes));
}

void Courier::exchange(const std::vector<Transfer>& transfers, const WindowOf& from,
                       const WindowOf& to, const std::function<void()>& meanwhile) {
  bool is_first = true;
  for (const std::vector<Parcel>& parcels : rounds_of(transfers)) {
    team_.begin_round();
    mover_.complete([&] {
      for (const Parcel& parcel : parcels) {
        if (parcel.transfer->from == team_.me())
          send(parcel, from(parcel.transfer->array).part(parcel.bytes));
      }
    });
    team_.post();
    // Only now, since a CPU device would have the copies wait behind it.
    if (std::exchange(is_first, false) && meanwhile) meanwhile();
    mover_.complete([&] {
      for (const Parcel& parcel : parcels) {
        if (parcel.transfer->to[team_.me()])
          receive(parcel, to(parcel.transfer->array).part(parcel.bytes));
      }
    });
    team_.end_round();
  }
}

}  // namespace gpuherd
