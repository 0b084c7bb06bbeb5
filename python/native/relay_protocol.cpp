#include "gpuherd/python/native/relay_protocol.hpp"

#include <cstring>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/model/protocols/wire_enums.hpp"

namespace gpuherd {

GPUHERD_ON_THE_WIRE(python::RelayMessage);
}  // namespace gpuherd

namespace gpuherd::python {
namespace {

constexpr std::size_t kBytesAtOnce = 128 * kKiB;
// From here on, a piece gets a region of its own and is not gathered first.
constexpr std::uint64_t kLargePiece = 16 * kMiB;
constexpr std::chrono::seconds kLongestSilence{20};

std::vector<StreamedPayload> outlines_in(RelayMessage& message) {
  return std::visit(
      [](auto& held) -> std::vector<StreamedPayload> {
        if constexpr (requires { held.payloads; }) return held.payloads;
        return {};
      },
      message);
}

}  // namespace

StreamedPayload RelayStream::outline_of(std::uint64_t subject, const Payload& payload) {
  StreamedPayload outline{subject, payload.pickle};
  for (const Piece& piece : payload.pieces) outline.piece_bytes.push_back(piece.bytes.size());
  return outline;
}

void RelayStream::send(RelayMessage message, const std::vector<Payload>& payloads) {
  outbox_.emplace_back(std::move(message));
  for (const Payload& payload : payloads)
    outbox_.insert(outbox_.end(), payload.pieces.begin(), payload.pieces.end());
  flush();
}

void RelayStream::flush() try {
  while (channel_.flush(Channel::Wait::no) && !outbox_.empty()) {
    if (auto* piece = std::get_if<Piece>(&outbox_.front())) {
      const std::size_t count = std::min(kBytesAtOnce, piece->bytes.size());
      channel_.queue(
          RelayMessage(PieceBytes{{reinterpret_cast<const char*>(piece->bytes.data()), count}}));
      piece->bytes = piece->bytes.subspan(count);
      if (!piece->bytes.empty()) continue;
    } else {
      channel_.queue(std::get<RelayMessage>(outbox_.front()));
    }
    outbox_.pop_front();
  }
} catch (const Disconnected&) {
  return;  // What it has sent is still to be read.
}

pollfd RelayStream::interest() const {
  return {channel_.fd(), static_cast<short>(has_sent_all() ? POLLIN : POLLIN | POLLOUT), 0};
}

void RelayStream::exchange() {
  flush();
  if (channel_.fill(Channel::Wait::no)) heard_at_ = Clock::now();
  if (Clock::now() > heard_at_ + kLongestSilence) fail<Disconnected>("it has fallen silent");
}

void RelayStream::take(std::string_view bytes) {
  if (awaited_.empty() || filled_ + bytes.size() > awaited_.front().second)
    fail("a piece is larger than it was said to be");
  const auto [payload, size] = awaited_.front();
  if (size < kLargePiece) {
    small_piece_ += bytes;
  } else {
    if (!large_piece_) large_piece_ = allocate_array(size);
    write_at(large_piece_->region->fd(), std::as_bytes(std::span(bytes)), filled_, "shared memory");
  }
  filled_ += bytes.size();
  if (filled_ < size) return;
  payloads_[payload].pieces.push_back(
      large_piece_ ? *large_piece_ : copy_to_shared_memory(std::as_bytes(std::span(small_piece_))));
  payloads_[payload].pieces.back().is_shared = false;
  large_piece_.reset();
  small_piece_.clear();
  filled_ = 0;
  awaited_.pop_front();
}

std::optional<std::pair<RelayMessage, std::vector<Payload>>> RelayStream::next() {
  while (std::optional<RelayMessage> message = channel_.next<RelayMessage>()) {
    if (const auto* bytes = std::get_if<PieceBytes>(&*message)) {
      take(bytes->bytes);
    } else {
      if (message_) fail("a message has come in the middle of another");
      for (StreamedPayload& outline : outlines_in(*message)) {
        for (const std::uint64_t size : outline.piece_bytes)
          awaited_.emplace_back(payloads_.size(), size);
        payloads_.push_back({std::move(outline.pickle)});
      }
      message_ = std::move(message);
    }
    if (awaited_.empty())
      return std::pair(*std::exchange(message_, {}), std::exchange(payloads_, {}));
  }
  return std::nullopt;
}

}  // namespace gpuherd::python
