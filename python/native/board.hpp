#pragma once

#include <array>
#include <atomic>
#include <cstring>
#include <optional>
#include <string_view>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/python/native/pool_protocol.hpp"

namespace gpuherd::python {

// How far a process has got with its batch, in memory that it shares with its pool. So the pool can
// take back the calls that have not begun, and a crash loses no outcome but that of one call.
class Board {
 public:
  struct Entry {
    Outcome outcome;
    std::string_view pickle;
  };

  // For the pool, while the process has no batch.
  void open(std::uint32_t calls) {
    written_ = 0;
    gate_ = Gate{0, calls};
  }

  // For the pool. Lets no more calls begin, and returns how many have.
  std::uint32_t close() {
    Gate gate = gate_;
    while (!gate_.compare_exchange_weak(gate, {gate.begun, gate.begun})) continue;
    return gate.begun;
  }

  [[nodiscard]] std::uint32_t begun() const { return gate_.load().begun; }

  // For the pool. Moves `position` past the entry.
  std::optional<Entry> read(std::uint32_t& position) const {
    if (position >= written_) return std::nullopt;
    Header header{};
    std::memcpy(&header, &entries_.at(position), sizeof header);
    const std::string_view pickle = std::string_view(entries_.data(), entries_.size())
                                        .substr(position + sizeof header, header.bytes);
    position += static_cast<std::uint32_t>(sizeof header + pickle.size());
    return Entry{header.outcome, pickle};
  }

  // For the process. Whether it may begin the next call.
  bool begin_call() {
    Gate gate = gate_;
    return gate.begun < gate.allowed &&
           gate_.compare_exchange_strong(gate, {gate.begun + 1, gate.allowed});
  }

  [[nodiscard]] bool has_more_calls() const {
    const Gate gate = gate_;
    return gate.begun < gate.allowed;
  }

  // For the process. False if there is no room.
  bool write(Outcome outcome, std::string_view pickle) {
    const std::size_t at = written_;
    if (at + sizeof(Header) + pickle.size() >= entries_.size()) return false;
    const Header header{static_cast<std::uint32_t>(pickle.size()), outcome};
    std::memcpy(&entries_.at(at), &header, sizeof header);
    pickle.copy(&entries_.at(at + sizeof header), pickle.size());
    written_.store(static_cast<std::uint32_t>(at + sizeof header + pickle.size()),
                   std::memory_order_release);
    return true;
  }

 private:
  struct alignas(std::uint64_t) Gate {
    std::uint32_t begun;
    std::uint32_t allowed;
  };
  struct Header {
    std::uint32_t bytes;
    Outcome outcome;
  };
  static_assert(std::atomic<Gate>::is_always_lock_free);

  std::atomic<Gate> gate_;
  std::atomic<std::uint32_t> written_;
  std::array<char, kMiB> entries_;
};

}  // namespace gpuherd::python
