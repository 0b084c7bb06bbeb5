// What a pool and the relay on another host say to each other. The relay has one process, which it
// gives one call at a time. The pieces of each payload follow its message, in order.
#pragma once

#include <poll.h>

#include <deque>

#include "gpuherd/python/native/calls.hpp"
#include "gpuherd/python/native/pool_job.hpp"

namespace gpuherd::python {

struct StreamedPayload {
  std::uint64_t subject = 0;  // as in SentPayload
  std::string pickle;
  std::vector<std::uint64_t> piece_bytes;

  static auto fields(auto& self) { return std::tie(self.subject, self.pickle, self.piece_bytes); }
};

struct PieceBytes {
  std::string bytes;

  static auto fields(auto& self) { return std::tie(self.bytes); }
};

// From the pool

// A function's modules are imported by their names, and must be the caller's. So this comes first,
// and the relay answers with the same message.
struct RelayProof {
  std::string version;
  std::string path;  // in the program's folder
  std::string secret;

  static auto fields(auto& self) { return std::tie(self.version, self.path, self.secret); }
};

struct RelayOrder {
  JobSpec command;
  Submitter submitter;
  std::vector<std::string> avoided;

  static auto fields(auto& self) { return std::tie(self.command, self.submitter, self.avoided); }
};

// It also comes every second.
struct RelayWish {
  std::uint8_t wish = 0;
  bool is_idle = false;
  bool is_to_leave = false;

  static auto fields(auto& self) { return std::tie(self.wish, self.is_idle, self.is_to_leave); }
};

struct RelayedCall {
  std::vector<ConstantId> forgotten;
  std::vector<StreamedPayload> payloads;  // new constants, and then the arguments

  static auto fields(auto& self) { return std::tie(self.forgotten, self.payloads); }
};

// From the relay

// It also comes every second.
struct RelayNews {
  std::optional<std::string> devices;  // once the process runs
  bool is_asked_to_leave = false;
  bool counts_as_idle = false;
  std::string obstacle;
  std::optional<JobReport> end;
  std::uint64_t cap = 0;

  static auto fields(auto& self) {
    return std::tie(self.devices, self.is_asked_to_leave, self.counts_as_idle, self.obstacle,
                    self.end, self.cap);
  }
};

struct RelayedOutput {
  bool is_error = false;
  std::string bytes;

  static auto fields(auto& self) { return std::tie(self.is_error, self.bytes); }
};

struct RelayedAnswer {
  std::vector<StreamedPayload> payloads;  // one

  static auto fields(auto& self) { return std::tie(self.payloads); }
};

using RelayMessage = std::variant<PieceBytes, RelayProof, RelayOrder, RelayWish, RelayedCall,
                                  RelayNews, RelayedOutput, RelayedAnswer>;

// One end of such a link. It never blocks.
class RelayStream {
 public:
  explicit RelayStream(Fd socket) : channel_(std::move(socket)) {}

  static StreamedPayload outline_of(std::uint64_t subject, const Payload& payload);
  void send(RelayMessage message, const std::vector<Payload>& payloads = {});

  [[nodiscard]] pollfd interest() const;
  // Sends and reads what it can. Throws once the other end has gone, or has long been silent.
  void exchange();
  // A message comes only once its payloads are whole.
  std::optional<std::pair<RelayMessage, std::vector<Payload>>> next();
  [[nodiscard]] bool has_sent_all() const {
    return outbox_.empty() && channel_.unsent_bytes() == 0;
  }

 private:
  void flush();
  void take(std::string_view bytes);

  Channel channel_;
  std::deque<std::variant<RelayMessage, Piece>> outbox_;
  Clock::time_point heard_at_ = Clock::now();
  std::optional<RelayMessage> message_;
  std::vector<Payload> payloads_;
  std::deque<std::pair<std::size_t, std::uint64_t>> awaited_;  // the payload and size of each piece
  std::string small_piece_;
  std::optional<Piece> large_piece_;
  std::uint64_t filled_ = 0;
};

}  // namespace gpuherd::python
