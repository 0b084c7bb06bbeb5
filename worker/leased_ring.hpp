#pragma once

#include <chrono>
#include <unordered_map>
#include <vector>

#include "gpuherd/model/protocols/ring.hpp"
#include "gpuherd/worker/engine.hpp"

namespace gpuherd {

// The worker's side of a lease. It only ever says that jobs have succeeded. At any trouble it ends
// the lease, and the dispatcher runs the jobs that are left as tiles, which get their own reasons.
class LeasedRing {
 public:
  LeasedRing(const BeginLease& order, Ring ring) : order_(order), ring_(std::move(ring)) {}

  [[nodiscard]] LeaseId id() const { return order_.lease; }
  void add_form(FormId id, Engine& engine, Tile tile);

  // Runs one batch of the jobs that wait. False if the lease is to end.
  [[nodiscard]] bool run_batch();
  // Waits until there is a reason to call `run_batch`, or else returns true: `orders` is readable.
  [[nodiscard]] bool await(int orders);

 private:
  using Clock = std::chrono::steady_clock;

  struct Form {
    Engine* engine;
    Tile tile;
    std::uint64_t most_rows;
    Clock::duration time_per_job;
  };

  [[nodiscard]] bool has_job() const;
  // Null if the next job, if there is one, must wait or is not sound.
  Engine* take_batch();

  BeginLease order_;
  Ring ring_;
  std::unordered_map<FormId, Form> forms_;
  std::uint64_t done_ = 0;
  Clock::time_point used_at_ = Clock::now();
  bool is_broken_ = false;
  std::vector<BoundSmallJob> batch_;
  std::vector<Form*> batch_forms_;
};

}  // namespace gpuherd
