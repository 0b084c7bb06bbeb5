#include "gpuherd/common/wire/channel.hpp"

#include <sys/socket.h>

#include <array>
#include <cstring>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

using FrameLength = std::uint32_t;

constexpr std::size_t kMostDescriptorsPerMessage = 4;
constexpr std::size_t kMostUnclaimedDescriptors = 16;
constexpr std::size_t kSmallBuffer = 2 * kKiB;
constexpr std::size_t kLargeBuffer = 256 * kKiB;

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(sizeof(int) * kMostDescriptorsPerMessage)> bytes{};
};

void attach(msghdr& message, Control& control, const std::vector<Fd>& descriptors) {
  message.msg_control = control.bytes.data();
  message.msg_controllen = CMSG_SPACE(sizeof(int) * descriptors.size());
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof(int) * descriptors.size());
  for (std::size_t i = 0; i < descriptors.size(); ++i) {
    const int number = descriptors[i].get();
    std::memcpy(CMSG_DATA(header) + (i * sizeof number), &number, sizeof number);
  }
}

void detach(const msghdr& message, std::deque<Fd>& descriptors) {
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(header) + at, sizeof number);
      descriptors.emplace_back(number);
    }
  }
  // It stands for the rest of that message's.
  if ((message.msg_flags & MSG_CTRUNC) != 0) descriptors.emplace_back();
  if (descriptors.size() > kMostUnclaimedDescriptors) {
    fail<DecodeError>("file descriptors arrived that no message asks for");
  }
}

int flags_for(Channel::Wait wait) {
  return wait == Channel::Wait::yes ? 0 : MSG_DONTWAIT;
}

[[noreturn]] void fail_too_large(std::size_t limit) {
  fail("a message is larger than the limit of {}", format_size(limit));
}

}  // namespace

std::size_t Channel::begin_frame() {
  outbox_.append(sizeof(FrameLength), '\0');
  return outbox_.size() - sizeof(FrameLength);
}

void Channel::end_frame(std::size_t start, std::span<const int> descriptors) {
  try {
    const std::size_t bytes = outbox_.size() - start - sizeof(FrameLength);
    if (bytes > kMaxMessageBytes) fail_too_large(kMaxMessageBytes);
    const auto length = static_cast<FrameLength>(bytes);
    std::memcpy(&outbox_[start], &length, sizeof length);
    if (descriptors.empty()) return;
    Attachment attachment{start, {}};
    for (const int descriptor : descriptors)
      attachment.descriptors.push_back(duplicate(descriptor));
    attachments_.push_back(std::move(attachment));
  } catch (const Error&) {
    outbox_.resize(start);
    throw;
  }
}

bool Channel::flush(Wait wait) {
  while (sent_ < outbox_.size()) {
    // Descriptors travel with the first byte of their message, so a write ends before the next.
    const bool attached = !attachments_.empty() && attachments_.front().offset == sent_;
    const std::size_t following = attached ? 1 : 0;
    const std::size_t end =
        attachments_.size() > following ? attachments_[following].offset : outbox_.size();
    iovec bytes{&outbox_[sent_], end - sent_};
    msghdr message{.msg_iov = &bytes, .msg_iovlen = 1};
    Control control;
    if (attached) attach(message, control, attachments_.front().descriptors);

    const ssize_t written = sendmsg(fd(), &message, MSG_NOSIGNAL | flags_for(wait));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0 && errno == EAGAIN) break;
    if (written < 0) fail<Disconnected>("the connection broke: {}", errno_text(errno));
    if (attached) attachments_.pop_front();
    sent_ += written;
  }
  if (sent_ >= unsent_bytes()) {
    for (Attachment& attachment : attachments_) attachment.offset -= sent_;
    outbox_.erase(0, std::exchange(sent_, 0));
    if (outbox_.capacity() > kLargeBuffer && outbox_.empty()) outbox_.shrink_to_fit();
  }
  return unsent_bytes() == 0;
}

bool Channel::fill(Wait wait) {
  // The buffer grows with what has arrived, never with what a length field promises.
  const bool was_full = read_to_ == inbox_.size();
  if (read_from_ > 0) {
    std::memmove(inbox_.data(), inbox_.data() + read_from_, read_to_ - read_from_);
    read_to_ -= std::exchange(read_from_, 0);
  }
  if (read_to_ == inbox_.size() && read_to_ >= kLargeBuffer && next_frame_bytes() > read_to_) {
    // Only addresses are reserved, which spares copying the frame as it grows.
    inbox_.reserve(next_frame_bytes());
    inbox_.resize(std::min(read_to_ + kLargeBuffer, next_frame_bytes()));
  } else if (read_to_ == inbox_.size() || (was_full && inbox_.size() < kLargeBuffer / 4)) {
    inbox_.resize(std::max(kSmallBuffer, 2 * inbox_.size()));
  }

  iovec space{&inbox_[read_to_], inbox_.size() - read_to_};
  Control control;
  msghdr message{.msg_iov = &space,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = most_received_bytes_ ? 0 : control.bytes.size()};
  const ssize_t got = recvmsg(fd(), &message, MSG_CMSG_CLOEXEC | flags_for(wait));
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (got <= 0) fail<Disconnected>("the connection was closed");
  read_to_ += got;
  detach(message, received_descriptors_);
  if (most_received_bytes_ && !received_descriptors_.empty())
    fail<DecodeError>("no message here takes a file descriptor");
  return true;
}

std::size_t Channel::next_frame_bytes() const {
  FrameLength length = 0;
  if (read_to_ - read_from_ < sizeof length) return 0;
  std::memcpy(&length, &inbox_[read_from_], sizeof length);
  const std::size_t limit = most_received_bytes_.value_or(kMaxMessageBytes);
  if (length > limit) fail_too_large(limit);
  return sizeof length + length;
}

std::optional<std::string_view> Channel::next_frame() {
  const std::size_t bytes = next_frame_bytes();
  if (bytes == 0 || read_to_ - read_from_ < bytes) return std::nullopt;
  const std::string_view frame(inbox_.data() + std::exchange(read_from_, read_from_ + bytes),
                               bytes);
  return frame.substr(sizeof(FrameLength));
}

// `fill` ends the buffer with such a frame.
std::optional<std::vector<char>> Channel::take_large_frame() {
  if (read_from_ != 0 || read_to_ <= kLargeBuffer || next_frame_bytes() != read_to_)
    return std::nullopt;
  inbox_.resize(std::exchange(read_to_, 0));
  return std::exchange(inbox_, {});
}

void Channel::release_large_inbox() {
  if (read_from_ != read_to_ || inbox_.size() <= kLargeBuffer) return;
  inbox_ = std::vector<char>();
  read_from_ = read_to_ = 0;
}

Fd Channel::take_descriptor() {
  if (received_descriptors_.empty()) fail<DecodeError>("a message lacks its file descriptor");
  Fd descriptor = std::move(received_descriptors_.front());
  received_descriptors_.pop_front();
  if (!descriptor) fail("cannot receive a file descriptor: {}", errno_text(EMFILE));
  return descriptor;
}

}  // namespace gpuherd
