#pragma once

#include "gpuherd/hosts/head/local_part.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"

namespace gpuherd {

// An attempt that runs on other hosts, with a part on each. It ends when all its parts have, and
// its first part that does not succeed ends the others.
struct GuestAttempt {
  struct Part {
    std::string ticket;
    std::string host;
    Slot slot;
    std::shared_ptr<Inbox> inbox;
    std::unique_ptr<LocalPart> local;
    bool is_ordered = false;  // its host may have it
    bool is_closing = false;  // it has ended, and its files may still be on their way
    bool has_all_files = false;
    Wish wish;
    JobReport latest;
    std::optional<Time> waits_since;  // in its host's own queue
    std::optional<AttemptEnded> outcome;
  };

  AttemptId id;
  JobId job;
  std::optional<std::chrono::milliseconds> give_up_after;
  std::string code;  // the id of its snapshot
  std::vector<Part> parts;
  std::optional<std::size_t> first_failure;
  std::optional<Move> move;  // that is not answered yet
  bool is_stopped = false;   // by its queue

  [[nodiscard]] bool has_ended() const;
  [[nodiscard]] AttemptEnded outcome() const;
};

// Takes from a host's report only what is sound.
AttemptEnded outcome_from(const JobReport& report);

}  // namespace gpuherd
