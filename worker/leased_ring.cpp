#include "gpuherd/worker/leased_ring.hpp"

#include <array>

#include "gpuherd/common/posix/poll.hpp"

namespace gpuherd {
namespace {

// Orders are read between batches.
constexpr std::chrono::milliseconds kBatchTime{2};
// Such jobs have become worth measuring and splitting.
constexpr std::chrono::milliseconds kTooLong{25};
constexpr std::chrono::seconds kLongestIdle{1};

}  // namespace

void LeasedRing::add_form(FormId id, Engine& engine, Tile tile) {
  const std::uint64_t most_rows = most_rows_like(tile.order.launch);
  forms_.try_emplace(id, Form{&engine, std::move(tile), most_rows, kBatchTime});
}

// The client may hear of a form before this worker does.
bool LeasedRing::has_job() const {
  return ring_.submitted() != done_ && forms_.contains(ring_.job(done_).form);
}

Engine* LeasedRing::take_batch() {
  batch_.clear();
  batch_forms_.clear();
  const std::uint64_t waiting = ring_.submitted() - done_;
  is_broken_ |= waiting > kMaxBufferJobsPerClient;
  Clock::duration expected{};
  while (!is_broken_ && batch_.size() < std::min(waiting, SmallJobs::kMostAtOnce) &&
         expected < kBatchTime) {
    const SmallJob job = ring_.job(done_ + batch_.size());
    const auto known = forms_.find(job.form);
    if (known == forms_.end()) break;
    Form& form = known->second;
    if (!batch_forms_.empty() && form.engine != batch_forms_.front()->engine) break;
    const BoundSmallJob bound{&form.tile, job};
    is_broken_ = job.rows == 0 || job.rows > form.most_rows || !bound.is_sound();
    if (is_broken_) break;
    batch_.push_back(bound);
    if (batch_forms_.empty() || batch_forms_.back() != &form) batch_forms_.push_back(&form);
    expected += form.time_per_job;
  }
  return batch_.empty() ? nullptr : batch_forms_.front()->engine;
}

bool LeasedRing::run_batch() {
  const Clock::time_point start = Clock::now();
  Engine* engine = take_batch();
  if (engine == nullptr) return !is_broken_ && start < used_at_ + kLongestIdle;
  if (!engine->run(batch_)) return false;
  used_at_ = Clock::now();
  const Clock::duration each = (used_at_ - start) / std::ssize(batch_);
  ring_.finish(done_ += batch_.size(), each);
  for (Form* form : batch_forms_) form->time_per_job = each;
  return !is_broken_ && each < kTooLong;
}

bool LeasedRing::await(int orders) {
  std::array events{pollfd{orders, POLLIN, 0}, pollfd{ring_.bell(), POLLIN, 0}};
  const auto has_orders = [&] { return poll(events.data(), 1, 0) > 0; };
  if (order_.may_spin) spin_until([this] { return ring_.submitted() != done_; }, has_orders);
  if (events[0].revents == 0 && !has_job()) {
    ring_.announce_sleep(Ring::Side::worker);
    if (!has_job()) poll_until(events, used_at_ + kLongestIdle);
    is_broken_ |= !ring_.wake_up(Ring::Side::worker, events[1].revents != 0);
  }
  return events[0].revents != 0;
}

}  // namespace gpuherd
