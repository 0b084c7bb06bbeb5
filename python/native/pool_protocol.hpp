// What a pool and one of its processes say to each other. Both are always of the same version.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

namespace gpuherd::python {

using CallId = std::uint64_t;
using ConstantId = std::uint64_t;

struct SentPiece {
  std::uint64_t region = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  std::uint64_t loan = 0;  // 0 for a part of a shared array, which is never given back

  static auto fields(auto& self) {
    return std::tie(self.region, self.offset, self.bytes, self.loan);
  }
};

struct SentPayload {
  std::uint64_t subject = 0;  // a constant's id, a call's routine, or an Outcome
  std::string pickle;
  std::vector<SentPiece> pieces;

  static auto fields(auto& self) { return std::tie(self.subject, self.pickle, self.pieces); }
};

// The first three are those of _warm.py. A process is `broken`, and leaves, if its initializer has
// raised or a call has broken its CUDA context. The last two come from the pool itself.
enum class Outcome : std::uint8_t { returned, raised, broken, lost, timed_out };

// Either side

// Comes with its memfd.
struct NewRegion {
  std::uint64_t id = 0;

  static auto fields(auto& self) { return std::tie(self.id); }
};

struct Released {
  std::vector<std::uint64_t> loans;    // the receiver's
  std::vector<std::uint64_t> regions;  // the sender's

  static auto fields(auto& self) { return std::tie(self.loans, self.regions); }
};

// The first message. It comes with the sender's pidfd, and from the pool also with the Board.
struct Greeting {
  std::int32_t pid = 0;  // from the pool
  std::string devices;   // from the process: its GPUHERD_DEVICES
  bool is_mps_client = false;
  std::uint64_t cap = 0;  // that MPS puts on its memory

  static auto fields(auto& self) {
    return std::tie(self.pid, self.devices, self.is_mps_client, self.cap);
  }
};

// From the pool

struct Batch {
  std::vector<ConstantId> forgotten;
  std::vector<SentPayload> constants;
  std::vector<SentPayload> calls;

  SentPayload upcoming;  // the large arrays of the call that it is likely to get next

  static auto fields(auto& self) {
    return std::tie(self.forgotten, self.constants, self.calls, self.upcoming);
  }
};

struct Leave {};

// From the process

// It starts no more calls of this batch. The outcomes before `last` are on the Board.
struct BatchEnded {
  std::optional<SentPayload> last;

  static auto fields(auto& self) { return std::tie(self.last); }
};

using PoolMessage = std::variant<NewRegion, Released, Greeting, Batch, Leave, BatchEnded>;

}  // namespace gpuherd::python
