#include "gpuherd/worker/steps/courier.hpp"

#include <random>
#include <utility>

#include "gpuherd/common/arrays/elements.hpp"

namespace gpuherd {

Courier::Courier(Backend& backend, Team& team, Mover& mover, const DeviceMemory& outbox,
                 bool may_copy_directly)
    : team_(team), mover_(mover), outbox_(outbox) {
  const bool reaches_all = may_copy_directly && do_all_agree(open_outboxes(backend));
  has_seen_damage_ = reaches_all && !do_all_agree(do_copies_arrive());
  if (!reaches_all || has_seen_damage_) outboxes_.clear();
}

bool Courier::do_all_agree(bool own) {
  return std::ranges::count(team_.gather(own ? "y" : "n"), "n") == 0;
}

// Under some IOMMUs, a copy between cards reports success and delivers something else.
bool Courier::do_copies_arrive() {
  constexpr std::size_t kSampleBytes = 256 * kKiB;
  // New for each job, so that what an earlier one has left cannot pass for it.
  const auto sample_from = [](const std::string& seed) {
    std::mt19937_64 random(load<std::uint32_t>(bytes_of(seed), 0));
    std::string sample(kSampleBytes, '\0');
    for (std::size_t i = 0; i < kSampleBytes / sizeof(std::uint64_t); ++i)
      store(writable_bytes_of(sample), i, random());
    return sample;
  };
  std::string seed(sizeof(std::uint32_t), '\0');
  store(writable_bytes_of(seed), 0, std::uint32_t{std::random_device()()});
  const std::string own = sample_from(seed);
  const DeviceRange sent{&outbox_, 0, {0, kSampleBytes}};
  const DeviceRange received{&outbox_, Team::kSlotBytes, sent.bytes};
  mover_.complete([&] {
    mover_.send(sent, [&](std::span<std::byte> piece, std::uint64_t at) {
      copy_bytes(bytes_of(own).subspan(at, piece.size()), piece);
    });
  });
  const std::vector<std::string> seeds = team_.gather(seed);
  bool all_arrive = true;
  for (std::size_t member = 0; member < seeds.size(); ++member) {
    if (member == team_.me()) continue;
    std::string arrived;
    mover_.complete([&] {
      mover_.copy(received, {outboxes_[member].get(), 0, sent.bytes});
      mover_.fetch({received}, arrived);
    });
    all_arrive &= arrived == sample_from(seeds[member]);
  }
  return all_arrive;
}

bool Courier::open_outboxes(Backend& backend) {
  constexpr std::size_t kHandleBytes = 256;
  const std::string own = backend.export_memory(outbox_);
  std::string padded = static_cast<char>(own.size()) + own;
  padded.resize(kHandleBytes);
  bool reaches_all = true;
  for (const std::string& handle : team_.gather(padded)) {
    const bool is_own = outboxes_.size() == team_.me();
    outboxes_.push_back(
        is_own ? nullptr
               : backend.import_memory(handle.substr(1, static_cast<unsigned char>(handle[0]))));
    reaches_all &= is_own || outboxes_.back() != nullptr;
  }
  return reaches_all;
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
