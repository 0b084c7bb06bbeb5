// Internal to the library.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "gpuherd/model/jobs/launch.hpp"

namespace gpuherd {

// Where a client's jobs read and write their buffers, and so which must wait for which.
class Overlaps {
 public:
  explicit Overlaps(std::function<bool(Ticket)> is_under_way)
      : jobs_{.ask = std::move(is_under_way)} {}

  // The jobs under way that write what this one uses, or read what it writes. It may leave out
  // those that one of them waits for.
  std::vector<Predecessor> add(const KernelCall& call, Ticket ticket);
  void forget(ShareId buffer) { buffers_.erase(buffer); }

  // Saves asking about the jobs before this one, which slows small jobs.
  void note_oldest_under_way(Ticket job) { jobs_.oldest = job; }

 private:
  struct Jobs {
    std::function<bool(Ticket)> ask;
    Ticket oldest{};
    Ticket newest{};  // which is being added

    [[nodiscard]] bool is_under_way(Ticket job) const {
      return job >= oldest && (job == newest || ask(job));
    }
  };

  struct Use {
    Interval bytes;
    Ticket job;
  };

  // The uses of jobs that have ended stay until a list has doubled.
  class Writes {
   public:
    void find(Interval bytes, const Jobs& jobs, std::vector<Predecessor>& found) const;
    // Also finds those that it follows.
    void add(const Use& use, const Jobs& jobs, std::vector<Predecessor>& found);

   private:
    using ByEnd = std::map<std::uint64_t, Use>;
    [[nodiscard]] ByEnd::const_iterator first_to_end_after(std::uint64_t position) const;

    ByEnd latest_;  // of each byte
    ByEnd::const_iterator last_added_ = latest_.end();
    std::size_t prune_at_ = 0;
  };

  class Reads {
   public:
    // Forgets those that lie wholly within `bytes`, which a write is about to follow.
    void take(Interval bytes, const Jobs& jobs, std::vector<Predecessor>& found);
    void add(const Use& use, const Jobs& jobs);

   private:
    std::deque<Use> all_;  // by their tickets
    Interval hull_;
    std::size_t prune_at_ = 0;
  };

  struct Buffer {
    Writes writes;
    Reads reads;
  };

  Jobs jobs_;
  std::map<ShareId, Buffer> buffers_;
};

}  // namespace gpuherd
