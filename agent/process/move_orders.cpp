#include "gpuherd/agent/process/move_orders.hpp"

#include <fcntl.h>

#include <bit>
#include <csignal>
#include <utility>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/model/jobs/record_file.hpp"

namespace gpuherd {

void MoveOrders::give(Attempt attempt, std::uint32_t number, bool is_to_leave, std::string record,
                      OnMoved done) {
  orders_[attempt.job] = {attempt, MoveOrder::of(attempt, number), is_to_leave, std::move(record),
                          std::move(done)};
  follow_up();
}

bool MoveOrders::is_moving_or_away(JobId job) const {
  const auto order = orders_.find(job);
  return order != orders_.end() && (order->second.is_to_leave || order->second.done);
}

std::optional<std::string> MoveOrders::answer_to(const Order& order) try {
  const RecordFile file(open_file(order.record, O_RDONLY));
  const std::optional<KeeperRecord> record = file.read();
  // Until it has noted the start, it may not even be ready for signals.
  if (!record || record->attempt != order.attempt || record->outcome) return std::nullopt;
  // It is read again, since the first time it may have been half written.
  if (record->move == order.signal.move) return file.read().value_or(*record).move_problem;
  sigqueue(record->keeper_pid, kMoveSignal, std::bit_cast<sigval>(order.signal));
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

void MoveOrders::follow_up() {
  constexpr Seconds kPeriod{0.02};
  for (auto& [job, order] : orders_) {
    if (!order.done) continue;
    if (std::optional<std::string> answer = answer_to(order)) {
      std::exchange(order.done, {})(std::move(*answer));
    } else {
      timer_.set(kPeriod, [this] { follow_up(); });
    }
  }
}

}  // namespace gpuherd
