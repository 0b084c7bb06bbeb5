// Internal to the library.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "gpuherd/client/client.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"
#include "gpuherd/model/protocols/ring.hpp"

namespace gpuherd {

using PendingJobs = std::map<Ticket, std::shared_ptr<Result>>;

// A client's forms, and the rings that it may put their jobs into.
class Leases {
 public:
  // Nothing if the job has gone into a ring, and else what to send.
  std::optional<RunOnBuffers> submit(const RunOnBuffers& request, Ticket ticket,
                                     const std::shared_ptr<Result>& result);
  [[nodiscard]] bool is_under_way(Ticket ticket) const;
  // No later than `limit`.
  [[nodiscard]] Ticket oldest_under_way(Ticket limit) const;
  void forget_forms_with(ShareId buffer);
  [[nodiscard]] std::size_t jobs_under_way() const { return jobs_under_way_; }
  [[nodiscard]] bool is_any_ending() const;

  // The rest is for the one thread that waits for results. It calls these four without the lock.
  [[nodiscard]] bool has_results() const;
  [[nodiscard]] bool may_spin() const;
  [[nodiscard]] bool empty() const { return leases_.empty(); }
  // Until there are results or the deadline comes, or else it returns true: `socket` is readable.
  bool sleep(int socket, std::chrono::steady_clock::time_point deadline);

  void collect_results();
  void add(const LeaseBegan& began, Ring ring);
  void add(const FormLeased& leased);
  // Their jobs that are not done join `pending`.
  void remove(LeaseId id, PendingJobs& pending);
  void remove_all(PendingJobs& pending);

 private:
  struct Job {
    Ticket ticket;
    std::uint64_t rows;
    std::shared_ptr<Result> result;
  };

  struct Lease {
    LeaseBegan terms;
    Ring ring;
    std::uint64_t collected = 0;
    std::deque<Job> jobs;
  };

  struct Form {
    FormId id;
    RunOnBuffers request;
    std::uint64_t most_rows = 0;
    std::vector<Lease*> leases;
    std::uint32_t devices = 0;

    // Whether the request is of this form. If so, `job` is made to stand for it.
    [[nodiscard]] bool condense(const RunOnBuffers& other, SmallJob& job) const;
    // Null if the dispatcher is to choose.
    [[nodiscard]] Lease* soonest() const;
  };

  Form* find_form(const RunOnBuffers& request, SmallJob& job);

  std::list<Lease> leases_;
  std::unordered_map<std::size_t, Form> forms_;  // by their hashes
  Form* latest_form_ = nullptr;
  FormId last_form_id_;
  std::size_t jobs_under_way_ = 0;
  std::size_t unanswered_asks_ = 0;
};

}  // namespace gpuherd
