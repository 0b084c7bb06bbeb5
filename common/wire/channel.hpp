#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {

// The other end has gone.
class Disconnected : public Error {
 public:
  using Error::Error;
};

// Messages, with descriptors, over a Unix stream socket. Both directions are buffered, so that many
// small messages cost one system call. One thread may send while another receives.
class Channel {
 public:
  enum class Wait : bool { no, yes };

  explicit Channel(Fd socket) : socket_(std::move(socket)) {}

  [[nodiscard]] int fd() const { return socket_.get(); }
  // For a peer that is not trusted. Descriptors from it are then closed unseen.
  void accept_at_most(std::size_t message_bytes) { most_received_bytes_ = message_bytes; }

  template <class Message>
  void queue(const Message& message, std::span<const int> descriptors = {}) {
    const std::size_t start = begin_frame();
    encode_into(outbox_, message);
    end_frame(start, descriptors);
  }
  // Whether everything queued has been sent.
  bool flush(Wait wait);
  [[nodiscard]] std::size_t unsent_bytes() const { return outbox_.size() - sent_; }

  template <class Message>
  void send(const Message& message, std::span<const int> descriptors = {}) {
    queue(message, descriptors);
    flush(Wait::yes);
  }

  // Reads what has arrived; false if that was nothing.
  bool fill(Wait wait);
  // The next message among what has been read.
  template <class Message>
  std::optional<Message> next() {
    const std::optional<std::string_view> frame = next_frame();
    if (!frame) return std::nullopt;
    std::optional<Message> message = decode<Message>(*frame);
    release_large_inbox();
    return message;
  }

  // The next frame if it is complete and takes long to decode.
  std::optional<std::vector<char>> take_large_frame();
  template <class Message>
  static Message decode_frame(const std::vector<char>& frame) {
    return decode<Message>(
        std::string_view(frame.data(), frame.size()).substr(sizeof(std::uint32_t)));
  }

  template <class Message>
  Message receive() {
    while (true) {
      if (std::optional<Message> message = next<Message>()) return std::move(*message);
      fill(Wait::yes);
    }
  }

  // Descriptors come out in the order in which they were sent.
  Fd take_descriptor();

 private:
  struct Attachment {
    std::size_t offset;
    std::vector<Fd> descriptors;
  };

  std::size_t begin_frame();
  void end_frame(std::size_t start, std::span<const int> descriptors);
  // With its length; 0 while that is not known.
  [[nodiscard]] std::size_t next_frame_bytes() const;
  std::optional<std::string_view> next_frame();
  void release_large_inbox();

  Fd socket_;
  std::optional<std::size_t> most_received_bytes_;
  std::string outbox_;
  std::size_t sent_ = 0;
  std::deque<Attachment> attachments_;
  std::vector<char> inbox_;
  std::size_t read_from_ = 0;
  std::size_t read_to_ = 0;
  std::deque<Fd> received_descriptors_;
};

}  // namespace gpuherd
