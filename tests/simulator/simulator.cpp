#include "simulator/simulator.hpp"

#include <algorithm>

namespace gpuherd::simulation {
namespace {

constexpr double kMessageSeconds = 20e-6;
constexpr double kLaunchSeconds = 10e-6;
// Every tile's time is off by up to this much.
constexpr double kJitter = 0.05;

std::shared_ptr<const NodeSpec> node_of(const std::vector<Card>& cards) {
  std::vector<Device> devices;
  devices.reserve(cards.size());
  for (const Card& one : cards)
    devices.push_back(invent_device(devices.size(), one.memory_bytes, one.peak_gflops, 16'384));
  return node_with(std::move(devices));
}

}  // namespace

double Card::capacity(double seconds) const {
  const double alive = std::min(seconds, dies_at);
  const double at_full_speed = std::min(alive, slows_at);
  return rate * (at_full_speed + ((alive - at_full_speed) / 3));
}

double Card::finish(double start, double rows) const {
  const double before_slowing = std::min(rows, rate * std::max(slows_at - start, 0.0));
  const double end = start + ((before_slowing + (3 * (rows - before_slowing))) / rate);
  return end <= dies_at ? end : kNever;
}

double Scenario::ideal_seconds() const {
  double early = 0;
  double late = 1e6;
  for (int step = 0; step < 100; ++step) {
    const double middle = (early + late) / 2;
    double done = 0;
    for (const Card& one : cards) done += one.capacity(middle);
    (done < static_cast<double>(rows) ? early : late) = middle;
  }
  return late;
}

double Scenario::dealt_seconds(std::size_t pieces) const {
  std::vector<double> free_at(cards.size());
  for (std::size_t piece = 0; piece < pieces; ++piece) {
    double not_before = 0;
    for (std::size_t turn = piece;; ++turn) {
      const std::size_t i = turn % cards.size();
      const double end = cards[i].finish(std::max(free_at[i], not_before),
                                         static_cast<double>(rows) / static_cast<double>(pieces));
      if (end != kNever) {
        free_at[i] = end;
        break;
      }
      not_before = cards[i].dies_at;
    }
  }
  return std::ranges::max(free_at);
}

double Scenario::gpuherd_seconds() const {
  Simulator simulator(cards);
  const WorkId job = simulator.submit(rows);
  simulator.run_until(kNever);
  return simulator.outcome(job).finished_at;
}

Card card(double peak_gflops, double rate) {
  return {peak_gflops, rate};
}

std::vector<Scenario> scenarios() {
  std::vector<Card> tesla{card(1030, 515e6), card(624, 312e6), card(19, 10e6)};
  tesla[2].memory_bytes = 125 * kMiB;
  std::vector<Card> slowing(3, card(1000, 500e6));
  std::vector<Card> dying = slowing;
  slowing[0].slows_at = 1;
  dying[0].dies_at = 1;
  std::vector<Card> many;
  many.reserve(64);
  for (int i = 0; i < 64; ++i) many.push_back(card(1000.0 * (1 + (i % 4)), 250e6 * (1 + (i % 4))));
  return {
      {"Tesla C2050 + C1060 + nForce", tesla, 1U << 30U},
      {"one of three slows to a third halfway", slowing, 3'000'000'000},
      {"one of three dies halfway", dying, 3'000'000'000},
      {"64 devices of four speeds", many, 80'000'000'000},
      {"the fastest on paper is the slowest",
       {card(5000, 50e6), card(500, 500e6), card(500, 400e6)},
       2'000'000'000},
  };
}

Simulator::Simulator(std::vector<Card> cards, std::uint32_t seed)
    : cards_(std::move(cards)),
      tiles_(scheduler_.set_node(kLocalNode, node_of(cards_)), 1),
      queues_(cards_.size()),
      random_(seed) {
  scheduler_.nest(tiles_);
}

WorkId Simulator::submit(std::uint64_t rows, std::int32_t priority,
                         std::optional<Seconds> timeout) {
  KernelRequest request{.bytes = 8 * rows, .rows = rows, .built_in = !costly_, .timeout = timeout};
  for (DeviceIndex device = 0; device < cards_.size(); ++device) request.devices.set(device);
  ++last_job_;
  ++unfinished_jobs_;
  tiles_.jobs().add(last_job_, {priority, last_job_.value}, request);
  return last_job_;
}

void Simulator::kill_worker(DeviceIndex device, WorkerExit::Cause cause) {
  queues_[device].clear();
  tiles_.outcomes().on_worker_exited(device, {cause, "the worker died"}, Time(now_));
}

double Simulator::cost_of(const SendTile& tile) const {
  const auto [first, end, factor] = costly_.value_or(Stretch{});
  const std::uint64_t within =
      std::clamp(tile.first + tile.count, first, end) - std::clamp(tile.first, first, end);
  return static_cast<double>(tile.count - within) + (factor * static_cast<double>(within));
}

void Simulator::send(const SendTile& tile) {
  Card& one = cards_[tile.device];
  const double stall = tile.count > 0 && one.stalling_tiles-- > 0 ? one.stall_seconds : 0;
  std::deque<Work>& queue = queues_[tile.device];
  const double start = std::max(now_ + kMessageSeconds, queue.empty() ? 0 : queue.back().ends_at);
  const double rows =
      cost_of(tile) * std::uniform_real_distribution(1 - kJitter, 1 + kJitter)(random_);
  const double end = tile.count == 0 ? start + one.start_seconds
                                     : one.finish(start + kLaunchSeconds + stall, rows);
  queue.push_back({tile, start, std::min(end, std::max(one.dies_at, start))});
}

void Simulator::carry_out(TileOrder& order) {
  if (const auto* tile = std::get_if<SendTile>(&order)) {
    send(*tile);
  } else if (const auto* kill = std::get_if<KillWorker>(&order)) {
    kill_worker(kill->device);
  } else if (auto* close = std::get_if<CloseKernelJob>(&order)) {
    --unfinished_jobs_;
    Outcome& outcome = outcomes_[close->job];
    outcome.finished_at = now_;
    outcome.closing = std::move(*close);
  }
}

void Simulator::finish_front(DeviceIndex device) {
  const Work work = queues_[device].front();
  queues_[device].pop_front();
  const SendTile& tile = work.tile;
  const auto poisoned = poison_.find(tile.job);
  if (now_ >= cards_[device].dies_at) {
    kill_worker(device,
                tile.count == 0 ? WorkerExit::Cause::device_failed : WorkerExit::Cause::crashed);
  } else if (poisoned != poison_.end() && poisoned->second - tile.first < tile.count) {
    kill_worker(device, WorkerExit::Cause::crashed);
  } else {
    if (tile.count > 0) outcomes_[tile.job].tiles.emplace_back(tile.first, tile.count);
    const auto busy = std::chrono::duration_cast<std::chrono::nanoseconds>(
        Seconds(work.ends_at - work.starts_at));
    tiles_.outcomes().on_tile_ended(device, {tile.tile, TileOutcome::done, busy}, Time(now_));
  }
}

void Simulator::run_until(double seconds) {
  while (true) {
    do {
      scheduler_.decide(Time(now_), decisions_);
      tiles_.take_orders(orders_);
      for (TileOrder& order : orders_) carry_out(order);
    } while (!orders_.empty());
    if (unfinished_jobs_ == 0) return;
    const auto ends_at = [](const std::deque<Work>& queue) {
      return queue.empty() ? kNever : queue.front().ends_at;
    };
    const auto first = std::ranges::min_element(queues_, {}, ends_at);
    const double next =
        std::min(ends_at(*first), scheduler_.next_deadline().value_or(Time(kNever)).count());
    if (next == kNever || next > seconds) {
      now_ = seconds;
      return;
    }
    now_ = next;
    if (next == ends_at(*first)) finish_front(first - queues_.begin());
  }
}

}  // namespace gpuherd::simulation
