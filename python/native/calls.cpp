#include "gpuherd/python/native/calls.hpp"

#include <algorithm>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/python/native/pinned_copies.hpp"

namespace gpuherd::python {

bool Call::has_failed_on(std::string_view devices) const {
  return !devices.empty() && std::ranges::find(failed_on, devices) != failed_on.end();
}

void WaitingCalls::add(Call call) {
  bytes_ += call.arguments.bytes();
  const CallId id = call.id;
  calls_.emplace_hint(calls_.end(), id, std::move(call));
}

Payload WaitingCalls::large_arrays_after(std::size_t calls) const {
  if (bytes_ < PinnedCopies::kLeastBytes || calls >= calls_.size()) return {};
  const Payload& arguments =
      std::next(calls_.begin(), static_cast<std::ptrdiff_t>(calls))->second.arguments;
  Payload large;
  // Without a pickle, the first piece is that.
  std::copy_if(arguments.pieces.begin() + (arguments.pickle.empty() ? 1 : 0),
               arguments.pieces.end(), std::back_inserter(large.pieces), [](const Piece& piece) {
                 return !piece.is_shared && piece.bytes.size() >= PinnedCopies::kLeastBytes;
               });
  return large;
}

std::size_t WaitingCalls::remove(CallId first, CallId last) {
  const std::size_t before = calls_.size();
  for (auto call = calls_.lower_bound(first); call != calls_.end() && call->first <= last;) {
    bytes_ -= call->second.arguments.bytes();
    call = calls_.erase(call);
  }
  return before - calls_.size();
}

std::vector<Call> WaitingCalls::take_batch(std::size_t processes, std::size_t most_calls,
                                           std::string_view avoided) {
  constexpr Clock::duration kBatchTime = std::chrono::milliseconds(4);
  constexpr std::size_t kBatchBytes = 128 * kKiB;
  auto next = calls_.begin();
  while (next != calls_.end() && next->second.has_failed_on(avoided)) ++next;
  if (next == calls_.end()) return {};
  const Constant* const routine = next->second.routine.get();
  // Half of its share at most, so that batches shrink towards the end and all finish together.
  const auto count =
      std::min<std::size_t>({most_calls, calls_.size() / (2 * processes),
                             static_cast<std::size_t>(kBatchTime / routine->call_time)});
  std::vector<Call> batch;
  std::size_t bytes = 0;
  do {
    batch.push_back(std::move(next->second));
    next = calls_.erase(next);
    bytes += batch.back().arguments.bytes();
  } while (batch.size() < count && bytes < kBatchBytes && next != calls_.end() &&
           next->second.routine.get() == routine && next->second.failed_on.empty());
  bytes_ -= bytes;
  return batch;
}

}  // namespace gpuherd::python
