#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/python/native/pool_protocol.hpp"
#include "gpuherd/python/native/shared_memory.hpp"

namespace gpuherd::python {

// A pickled object, and its large parts.
struct Payload {
  std::string pickle;
  std::vector<Piece> pieces;

  // Without the shared arrays, which exist anyway.
  [[nodiscard]] std::size_t bytes() const;
};

// The other end of a pool's socket. It keeps track of the memory that each side has lent the other.
class Peer {
 public:
  explicit Peer(Fd socket) : channel_(std::move(socket)) {}
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer();

  Channel& channel() { return channel_; }
  SentPayload lend(std::uint64_t subject, const Payload& payload);
  Payload borrow(SentPayload sent);
  // Queues word of what this side no longer needs, if there is any.
  void queue_releases();
  // For a process that leaves: what it has lent is the borrower's now, and must never be freed
  // here.
  void write_off_loans();
  // The next message among what has been read, other than those about memory.
  std::optional<PoolMessage> next();

 private:
  // Borrowed pieces may be dropped on any thread, and after the peer has gone.
  struct Returns {
    std::mutex mutex;
    std::vector<std::uint64_t> loans;
    bool has_lender = true;
  };

  Piece borrow(const SentPiece& sent);

  Channel channel_;
  std::map<std::uint64_t, std::weak_ptr<const void>> own_regions_;  // that it has been sent
  std::uint64_t regions_gone_ = 0;
  std::unordered_map<std::uint64_t, Piece> loans_;
  std::uint64_t last_loan_ = 0;
  std::map<std::uint64_t, std::shared_ptr<Region>> its_regions_;
  std::set<std::uint64_t> its_arrays_;  // among those
  std::shared_ptr<Returns> returns_ = std::make_shared<Returns>();
};

}  // namespace gpuherd::python
