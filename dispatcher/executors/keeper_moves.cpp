// Keepers: orders to suspend and to restore. A signal can be lost behind another, so it is repeated
// until the keeper's record answers it.

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <csignal>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/dispatcher/executors/keepers.hpp"

namespace gpuherd {

void Keepers::move(Attempt attempt, std::uint32_t number, OnMoved done) {
  const auto keeper = std::ranges::find(keepers_, attempt, &Keeper::attempt);
  if (keeper == keepers_.end()) return;
  if (!keeper->command.takes_move_orders) return done("an older gpuherd started it");
  if (keeper->overrule_at != Time::max() && keeper->verdict.cause == CommandEnded::Cause::timed_out)
    keeper->overrule_at += kSupervisionPeriod;
  keeper->move = MoveOrder::of(attempt, number);
  keeper->on_moved = std::move(done);
  follow_moves();
}

std::optional<std::string> Keepers::answer_of(Keeper& keeper) try {
  const RecordFile file(open_file(keeper.location.path, O_RDONLY));
  const std::optional<KeeperRecord> record = file.read();
  // Until it has noted the start, it may not even be ready for signals.
  if (!record || record->attempt != keeper.attempt || record->outcome) return std::nullopt;
  // Read again, since the first time it may have been half written.
  if (record->move == keeper.move.move) return file.read().value_or(*record).move_problem;
  sigqueue(record->keeper_pid, kMoveSignal, std::bit_cast<sigval>(keeper.move));
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

void Keepers::follow_moves() {
  constexpr Seconds kPeriod{0.02};
  for (Keeper& keeper : keepers_) {
    if (!keeper.on_moved || !keeper.attempt || !keeper.is_watched) continue;
    if (std::optional<std::string> answer = answer_of(keeper)) {
      std::exchange(keeper.on_moved, {})(std::move(*answer));
    } else {
      move_timer_.set(kPeriod, [this] { follow_moves(); });
    }
  }
}

}  // namespace gpuherd
