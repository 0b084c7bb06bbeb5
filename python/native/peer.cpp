#include "gpuherd/python/native/peer.hpp"

#include <array>

#include "gpuherd/model/protocols/wire_enums.hpp"

namespace gpuherd {
GPUHERD_ON_THE_WIRE(python::PoolMessage);
}

namespace gpuherd::python {

std::size_t Payload::bytes() const {
  std::size_t total = pickle.size();
  for (const Piece& piece : pieces) total += piece.is_shared ? 0 : piece.bytes.size();
  return total;
}

Peer::~Peer() {
  const std::scoped_lock lock(returns_->mutex);
  returns_->has_lender = false;
  // Results keep them mapped, and a program may hold those of thousands of processes.
  for (const auto& [id, region] : its_regions_) {
    if (!its_arrays_.contains(id)) region->close_descriptor();
  }
}

void Peer::write_off_loans() {
  static auto* const kWrittenOff = new std::vector<Piece>;
  for (auto& [loan, piece] : std::exchange(loans_, {})) kWrittenOff->push_back(std::move(piece));
}

SentPayload Peer::lend(std::uint64_t subject, const Payload& payload) {
  SentPayload sent{subject, payload.pickle};
  for (const Piece& piece : payload.pieces) {
    Region& region = *piece.region;
    region.is_known_elsewhere = true;
    if (own_regions_.try_emplace(region.id(), region.weak_from_this()).second)
      channel_.queue(PoolMessage(NewRegion{region.id()}), std::array{region.fd()});
    if (!piece.is_shared) loans_[++last_loan_] = piece;
    sent.pieces.push_back(
        {region.id(), piece.offset(), piece.bytes.size(), piece.is_shared ? 0 : last_loan_});
  }
  return sent;
}

Payload Peer::borrow(SentPayload sent) {
  Payload payload{std::move(sent.pickle)};
  for (const SentPiece& piece : sent.pieces) payload.pieces.push_back(borrow(piece));
  return payload;
}

Piece Peer::borrow(const SentPiece& sent) {
  const std::shared_ptr<Region>& region = its_regions_.at(sent.region);
  const std::span<std::byte> bytes = region->bytes().subspan(sent.offset, sent.bytes);
  if (sent.loan == 0) {
    if (its_arrays_.insert(sent.region).second) note_array(region);
    return {region, bytes, true};
  }
  const auto give_back = [returns = returns_, bytes,
                          loan = sent.loan](const std::shared_ptr<Region>& lent) {
    const std::scoped_lock lock(returns->mutex);
    returns->has_lender ? returns->loans.push_back(loan) : lent->discard(bytes);
  };
  return {with_release(region, give_back), bytes};
}

void Peer::queue_releases() {
  Released released;
  {
    const std::scoped_lock lock(returns_->mutex);
    released.loans.swap(returns_->loans);
  }
  if (const auto gone = Region::count_of_gone(); std::exchange(regions_gone_, gone) != gone) {
    for (const auto& [id, region] : own_regions_) {
      if (region.expired()) released.regions.push_back(id);
    }
    for (const std::uint64_t id : released.regions) own_regions_.erase(id);
  }
  if (!released.loans.empty() || !released.regions.empty())
    channel_.queue(PoolMessage(std::move(released)));
}

std::optional<PoolMessage> Peer::next() {
  while (std::optional<PoolMessage> message = channel_.next<PoolMessage>()) {
    if (const auto* region = std::get_if<NewRegion>(&*message)) {
      its_regions_[region->id] = std::make_shared<Region>(channel_.take_descriptor());
    } else if (const auto* released = std::get_if<Released>(&*message)) {
      for (const std::uint64_t loan : released->loans) loans_.erase(loan);
      for (const std::uint64_t id : released->regions) {
        its_regions_.erase(id);
        its_arrays_.erase(id);
      }
    } else {
      return message;
    }
  }
  return std::nullopt;
}

}  // namespace gpuherd::python
