// What a dispatcher and the agent on one of its hosts say to each other.
//
// The agent runs each part of an attempt as a guest of its host's own queue, under a ticket. A
// ticket is accepted only once, and its outcome is kept until there is a receipt for it.
#pragma once

#include <variant>

#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/overview.hpp"

namespace gpuherd {

// The line by which an agent shows where the chatter of a login ends.
inline constexpr std::string_view kAgentLine = "gpuherd-agent speaks\n";
// The line that comes instead if the host has no gpuherd of this version.
inline constexpr std::string_view kNoAgentLine = "gpuherd-agent is missing\n";

inline constexpr std::chrono::seconds kPulsePeriod{1};
inline constexpr std::size_t kPieceBytes = 256 * kKiB;

// From the dispatcher

// Its first message. The guests of that queue that it does not list are ended and forgotten.
struct Greeting {
  struct Guest {
    std::string ticket;
    std::uint64_t log_bytes = 0;  // that have arrived

    static auto fields(auto& self) { return std::tie(self.ticket, self.log_bytes); }
  };

  std::string queue;
  std::vector<Guest> guests;

  static auto fields(auto& self) { return std::tie(self.queue, self.guests); }
};

// For a snapshot whose project the host does not share.
struct Journey {
  std::string home;
  std::vector<WayBack::StandIn> stand_ins;
  std::vector<WayBack::StandIn> named;  // the paths in its command that exist where it comes from

  std::vector<std::string> unlisted;      // folders of the project that have too many files
  std::vector<WayBack::StandIn> samples;  // of their files
  // The host's own folders of data must have the files that were written before this time.
  std::int64_t has_data_until = 0;  // in nanoseconds since 1970
  bool takes_any_data = false;      // since the job has named its hosts

  static auto fields(auto& self) {
    return std::tie(self.home, self.stand_ins, self.named, self.unlisted, self.samples,
                    self.has_data_until, self.takes_any_data);
  }
};

struct GuestOrder {
  std::string ticket;
  Submission submission;  // of one job
  Submitter submitter;
  std::optional<Journey> journey;

  static auto fields(auto& self) {
    return std::tie(self.ticket, self.submission, self.submitter, self.journey);
  }
};

struct Wish {
  // `give_back` ends it only if it has not begun.
  enum class Kind : std::uint8_t { go_on, suspend, give_back, end };

  std::string ticket;
  Kind kind = Kind::go_on;
  std::uint32_t number = 0;

  static auto fields(auto& self) { return std::tie(self.ticket, self.kind, self.number); }
};

// The dispatcher has just made this file. The answer is the same message, with what is in it.
struct Proof {
  std::string path;
  std::string secret;

  static auto fields(auto& self) { return std::tie(self.path, self.secret); }
};

struct CodePiece {
  std::string id;
  std::string bytes;
  bool is_last = false;
  std::string problem;

  static auto fields(auto& self) {
    return std::tie(self.id, self.bytes, self.is_last, self.problem);
  }
};

struct Receipt {
  std::string ticket;
  bool keeps_files = false;  // they could not be taken, and the outcome is not stored yet

  static auto fields(auto& self) { return std::tie(self.ticket, self.keeps_files); }
};

struct KeepAlive {};

using ToAgent = std::variant<Greeting, GuestOrder, Wish, Proof, CodePiece, Receipt, KeepAlive>;

// From the agent

// Its answer to the greeting.
struct HostOffer {
  std::string instance;  // changes if the host forgets its tickets
  std::string machine;   // the same for any two ways to one machine
  std::vector<Device> devices;
  std::uint32_t cpus = 1;
  std::uint64_t ram = 0;
  std::uint32_t jobs_per_device = 1;
  std::vector<std::string> addresses;
  std::int64_t now = 0;  // by its clock
  std::optional<std::chrono::milliseconds> time_left;

  static auto fields(auto& self) {
    return std::tie(self.instance, self.machine, self.devices, self.cpus, self.ram,
                    self.jobs_per_device, self.addresses, self.now, self.time_left);
  }
};

struct CodeWanted {
  std::string id;

  static auto fields(auto& self) { return std::tie(self.id); }
};

struct GuestNews {
  std::string ticket;
  std::uint32_t heeded = 0;  // the number of the latest wish that the report reflects
  JobReport report;

  static auto fields(auto& self) { return std::tie(self.ticket, self.heeded, self.report); }
};

// It comes with every pulse. A device `has_other_queues` if a guest would have to wait for it.
struct HostNews {
  std::vector<DeviceStatus> devices;
  bool has_own_jobs = false;

  static auto fields(auto& self) { return std::tie(self.devices, self.has_own_jobs); }
};

struct FilePiece {
  // The last three are what a journey has written, and their paths are those of an Outbox.
  enum class Kind : std::uint8_t { log, result, file, folder, link };

  std::string ticket;
  Kind kind = Kind::log;
  std::string path;
  std::uint64_t offset = 0;
  std::string bytes;  // of a link, its target
  std::uint32_t mode = 0;
  std::int64_t written_at = 0;  // in nanoseconds since 1970

  static auto fields(auto& self) {
    return std::tie(self.ticket, self.kind, self.path, self.offset, self.bytes, self.mode,
                    self.written_at);
  }
};

// It follows the guest's files. Its state is as in AttemptEnded.
struct GuestEnded {
  std::string ticket;
  JobReport report;
  std::string lack;     // why the host cannot run it
  std::string kept_as;  // where its files stay if they cannot be taken

  static auto fields(auto& self) {
    return std::tie(self.ticket, self.report, self.lack, self.kept_as);
  }
};

using FromAgent =
    std::variant<HostOffer, Proof, CodeWanted, GuestNews, HostNews, FilePiece, GuestEnded>;

// What a dispatcher keeps in its state folder.
struct HostRecord {
  HostEntry entry;
  std::optional<HostOffer> offer;  // the latest
  bool is_draining = false;
  bool is_leaving_now = false;

  static auto fields(auto& self) {
    return std::tie(self.entry, self.offer, self.is_draining, self.is_leaving_now);
  }
};

struct HostRecords {
  std::string queue;  // by which its hosts know it
  std::vector<HostRecord> hosts;

  static auto fields(auto& self) { return std::tie(self.queue, self.hosts); }
};

// Tickets, queues and trees of code are names of files. Throws unless it is safe as that.
std::string checked_token(std::string token);

// Makes the file of a proof, and returns its secret.
std::string make_proof(const std::string& path);
// Empty if this host does not see it.
std::string read_proof(const std::string& path);
std::string new_proof_in(const std::string& folder);

// This machine, as in a HostOffer.
std::string machine_name();
std::vector<std::string> network_addresses();

}  // namespace gpuherd
