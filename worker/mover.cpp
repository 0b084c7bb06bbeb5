#include "gpuherd/worker/mover.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "gpuherd/common/limits.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kLeastStaging = 64 * kKiB;
constexpr std::size_t kUsualStaging = 4 * kMiB;
constexpr std::size_t kMostStaging = 40 * kMiB;

}  // namespace

std::size_t generous(std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 4, kAlignment);
  return round_up(std::max<std::size_t>(bytes, 1), step);
}

Stream& Mover::stream() {
  if (!stream_) stream_ = backend_.make_stream();
  return *stream_;
}

void Mover::expect(std::size_t bytes) {
  lend(std::clamp(bytes, kLeastStaging, kMostStaging));
}

std::span<std::byte> Mover::lend(std::size_t bytes) {
  if (!staging_ || staging_->bytes().size() < bytes) {
    staging_.reset();
    staging_ = backend_.allocate_pinned(generous(bytes));
  }
  return staging_->bytes();
}

std::span<std::byte> Mover::take(std::size_t most_bytes) {
  if (staging_ && used_ > 0 && used_ + most_bytes > staging_->bytes().size()) finish();
  if (used_ == 0) expect(std::min(most_bytes, kUsualStaging));
  const std::span<std::byte> free = staging_->bytes().subspan(used_);
  const std::span<std::byte> piece = free.first(std::min(most_bytes, free.size()));
  used_ += aligned(piece.size());
  return piece;
}

void Mover::send(const DeviceRange& to, const Fill& fill) {
  for (std::uint64_t done = 0; done < to.bytes.size();) {
    const std::span<std::byte> piece = take(to.bytes.size() - done);
    fill(piece, to.bytes.begin + done);
    stream().upload(*to.memory, to.offset + done, piece);
    done += piece.size();
  }
}

void Mover::fetch(const DeviceRange& from, Use use) {
  const auto shared = std::make_shared<Use>(std::move(use));
  for (std::uint64_t done = 0; done < from.bytes.size();) {
    const std::span<std::byte> piece = take(from.bytes.size() - done);
    stream().download(piece, *from.memory, from.offset + done);
    when_finished_.emplace_back(
        [shared, piece, at = from.bytes.begin + done] { (*shared)(piece, at); });
    done += piece.size();
  }
}

void Mover::fetch(const std::vector<DeviceRange>& from, std::string& into) {
  std::size_t bytes = 0;
  for (const DeviceRange& range : from) bytes += range.bytes.size();
  into.resize(bytes);
  std::span<std::byte> rest = writable_bytes_of(into);
  for (const DeviceRange& range : from) {
    fetch(range, [rest, start = range.bytes.begin](Bytes piece, std::uint64_t at) {
      copy_bytes(piece, rest.subspan(at - start));
    });
    rest = rest.subspan(range.bytes.size());
  }
}

void Mover::load(const DeviceRange& to, const ArrayHome& home) {
  if (to.bytes.empty()) return;
  if (home.array.storage == BoundArray::Storage::zeros || !is_read(home.array.role))
    return fill(to, {});
  if (home.is_within_reach(backend_.host_access()))
    return stream().upload(*to.memory, to.offset, home.span(to.bytes));
  send(to, [&](std::span<std::byte> piece, std::uint64_t at) { home.read(at, piece); });
}

void Mover::store(const DeviceRange& from, const ArrayHome& home) {
  if (from.bytes.empty()) return;
  if (home.is_within_reach(backend_.host_access()))
    return stream().download(home.span(from.bytes), *from.memory, from.offset);
  fetch(from, [&home](Bytes piece, std::uint64_t at) { home.write(at, piece); });
}

void Mover::copy(const DeviceRange& to, const DeviceRange& from) {
  const Interval both = to.bytes.within(from.bytes);
  if (both.empty()) return;
  stream().copy(*to.memory, to.offset + (both.begin - to.bytes.begin), *from.memory,
                from.offset + (both.begin - from.bytes.begin), both.size());
}

void Mover::fill(const DeviceRange& range, std::byte value) {
  if (!range.bytes.empty()) stream().fill(*range.memory, range.offset, range.bytes.size(), value);
}

void Mover::fill_with_start(const DeviceRange& range, const BoundArray& array, Interval rows) {
  const TypedNumber start = array.start_for(rows);
  if (start.bits == 0) return fill(range, {});
  send(range, [&](std::span<std::byte> piece, std::uint64_t /*at*/) {
    fill_with(array.dtype, start, piece);
  });
}

void Mover::finish() {
  const std::vector<std::function<void()>> actions = std::exchange(when_finished_, {});
  used_ = 0;
  if (stream_) stream_->wait();
  for (const auto& action : actions) action();
}

void Mover::abandon() {
  when_finished_.clear();
  finish();
}

}  // namespace gpuherd
