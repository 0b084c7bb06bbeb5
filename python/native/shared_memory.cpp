#include "gpuherd/python/native/shared_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"

namespace gpuherd::python {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kLargestPage = 64 * kKiB;
constexpr std::size_t kSmallestRegion = 64 * kMiB;
constexpr std::size_t kMostSpareArrays = 8;

std::atomic<std::uint64_t> regions_made{0};
std::atomic<std::uint64_t> regions_gone{0};

// Few sizes, so that a block is likely to fit the next copy. Pages that are never written cost
// nothing.
std::size_t block_size_for(std::size_t bytes) {
  const std::size_t step = std::max(kLargestPage, std::bit_floor(bytes) / 4);
  return std::max(step, (bytes + step - 1) / step * step);
}

class Allocator {
 public:
  // A forked child gets a new one, since it shares the old one's pages with its parent.
  static Allocator& of_this_process() {
    static std::atomic<Allocator*> current{new Allocator};
    if (current.load()->process_ != getpid()) current = new Allocator;
    return *current;
  }

  Piece block(std::size_t bytes) {
    const std::size_t size = block_size_for(bytes);
    const std::scoped_lock lock(mutex_);
    if (std::optional<Piece> spare = take_spare(size, false)) return lent(std::move(*spare));
    if (const auto empty = emptied_.extract(size)) return lent(std::move(empty.mapped()));
    if (unused_.bytes.size() < size) {
      const std::size_t next =
          std::clamp(2 * (unused_.region ? unused_.region->bytes().size() : 0), kSmallestRegion,
                     std::min(kGiB, std::max(kSmallestRegion, machine_memory_bytes())));
      unused_ = new_region(std::max(size, next));
    }
    const Piece piece{unused_.region, unused_.bytes.first(size)};
    unused_.bytes = unused_.bytes.subspan(size);
    return lent(piece);
  }

  Piece array(std::size_t bytes) {
    const std::size_t size = std::max<std::size_t>(bytes, 1);
    const std::scoped_lock lock(mutex_);
    std::optional<Piece> piece = take_spare(size, true);
    if (!piece) piece = new_region(size);
    piece->is_shared = true;
    piece = lent(std::move(*piece));
    note(piece->region);
    return *piece;
  }

  void note(const std::shared_ptr<Region>& array) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(arrays_, [](const auto& entry) { return entry.second.expired(); });
    arrays_[array->bytes().data()] = array;
  }

  std::optional<Piece> find(std::span<const std::byte> bytes) {
    const std::scoped_lock lock(mutex_);
    const auto after = arrays_.upper_bound(bytes.data());
    const auto region = after != arrays_.begin() ? std::prev(after)->second.lock() : nullptr;
    if (!region) return std::nullopt;
    const std::size_t offset = bytes.data() - region->bytes().data();
    if (offset + bytes.size() > region->bytes().size()) return std::nullopt;
    return Piece{region, region->bytes().subspan(offset, bytes.size()), true};
  }

  void free_spares(Clock::time_point unused_since) {
    const std::scoped_lock lock(mutex_);
    while (!spares_.empty() && spares_.back().since <= unused_since) drop(std::prev(spares_.end()));
  }

 private:
  struct Spare {
    Piece piece;
    Clock::time_point since;
  };

  static Piece new_region(std::size_t bytes) {
    const auto region = std::make_shared<Region>(create_shared_memory(bytes));
    return {region, region->bytes()};
  }

  Piece lent(Piece piece) {
    piece.region = with_release(
        std::move(piece.region),
        [this, bytes = piece.bytes, is_shared = piece.is_shared](std::shared_ptr<Region> region) {
          if (process_ == getpid()) take_back({std::move(region), bytes, is_shared});
        });
    return piece;
  }

  void take_back(Piece piece) {
    if (piece.is_shared && piece.region->is_known_elsewhere) return;
    const std::scoped_lock lock(mutex_);
    spare_bytes_ += piece.bytes.size();
    spare_arrays_ += piece.is_shared ? 1 : 0;
    spares_.push_front({std::move(piece), Clock::now()});
    while (spare_bytes_ > most_spare_bytes_ || spare_arrays_ > kMostSpareArrays)
      drop(std::prev(spares_.end()));
  }

  Piece remove(std::list<Spare>::iterator spare) {
    Piece piece = std::move(spare->piece);
    spares_.erase(spare);
    spare_bytes_ -= piece.bytes.size();
    spare_arrays_ -= piece.is_shared ? 1 : 0;
    return piece;
  }

  std::optional<Piece> take_spare(std::size_t size, bool is_shared) {
    const auto spare = std::ranges::find_if(spares_, [&](const Spare& candidate) {
      return candidate.piece.bytes.size() == size && candidate.piece.is_shared == is_shared;
    });
    return spare != spares_.end() ? std::optional(remove(spare)) : std::nullopt;
  }

  void drop(std::list<Spare>::iterator spare) {
    const Piece piece = remove(spare);
    if (piece.is_shared) return;
    piece.region->discard(piece.bytes);
    emptied_.emplace(piece.bytes.size(), piece);
  }

  pid_t process_ = getpid();
  std::size_t most_spare_bytes_ = machine_memory_bytes() / 16;
  // Recursive, since a reference that is dropped under it may be the last.
  std::recursive_mutex mutex_;
  Piece unused_;             // the end of the latest region
  std::list<Spare> spares_;  // the latest first
  std::size_t spare_bytes_ = 0;
  std::size_t spare_arrays_ = 0;
  std::multimap<std::size_t, Piece> emptied_;
  std::map<const std::byte*, std::weak_ptr<Region>> arrays_;
};

}  // namespace

Region::Region(Fd memfd)
    : id_(++regions_made),
      process_(getpid()),
      memfd_(std::move(memfd)),
      mapping_(Mapping::shared(memfd_.get(), inspect(memfd_.get()).st_size)) {}

Region::~Region() {
  ++regions_gone;
  // A forked child must not speak on its parent's connection.
  if (process_ != getpid()) std::ignore = registration.release();
}

void Region::discard(std::span<const std::byte> pages) const {
  if (process_ == getpid())
    madvise(const_cast<std::byte*>(pages.data()), pages.size(), MADV_REMOVE);
}

std::uint64_t Region::count_of_gone() {
  return regions_gone;
}

Piece Piece::copy_on_write() const {
  if (is_private) return *this;
  const auto copy =
      std::make_shared<Mapping>(Mapping::copy_on_write(region->fd(), bytes.size(), offset()));
  // One call costs less than a fault for every few pages. Older kernels refuse it, and take those.
  constexpr int kPopulateForReading = 22;
  madvise(copy->bytes().data(), copy->bytes().size(), kPopulateForReading);
  return {with_release(region, [copy](const std::shared_ptr<Region>& /*region*/) {}),
          copy->bytes()};
}

// Several cores fault in fresh pages sooner than one.
void Piece::copy_to(std::span<std::byte> target) const {
  constexpr std::size_t kMostThreads = 4;
  const std::size_t size = std::min(bytes.size(), target.size());
  const std::size_t share = (size / std::min<std::size_t>(allowed_cpu_count(), kMostThreads)) + 1;
  const auto copy = [&](std::size_t at) {
    std::memcpy(target.data() + at, bytes.data() + at, std::min(share, size - at));
  };
  std::vector<std::jthread> helpers;
  for (std::size_t at = share; at < size; at += share) helpers.emplace_back(copy, at);
  copy(0);
}

Piece copy_to_shared_memory(std::span<const std::byte> bytes) {
  Piece piece = Allocator::of_this_process().block(bytes.size());
  piece.bytes = piece.bytes.first(bytes.size());
  // Unlike memcpy, this has no fresh page zeroed first, and takes no fault for each.
  write_at(piece.region->fd(), bytes, piece.offset(), "shared memory");
  return piece;
}

Piece allocate_array(std::size_t bytes) {
  Piece piece = Allocator::of_this_process().array(bytes);
  piece.bytes = piece.bytes.first(bytes);
  return piece;
}

void note_array(const std::shared_ptr<Region>& region) {
  Allocator::of_this_process().note(region);
}

std::optional<Piece> find_array(std::span<const std::byte> bytes) {
  return Allocator::of_this_process().find(bytes);
}

void free_spare_memory(std::chrono::milliseconds unused_for) {
  Allocator::of_this_process().free_spares(Clock::now() - unused_for);
}

}  // namespace gpuherd::python
