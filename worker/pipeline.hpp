#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "gpuherd/worker/lane.hpp"

namespace gpuherd {

// How many threads may read, compute and write side by side.
std::size_t lanes_for(const DeviceView& device);

// Cuts tiles into chunks for several lanes, each with a thread of its own. While one lane waits for
// the device, the others read and write, and memory stays the same for any size of array.
class Pipeline {
 public:
  Pipeline(Backend& backend, Pulse& pulse, const DeviceView& device, ReportTile report);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  void add(Tile tile);
  // Chunks that have begun still finish.
  void drop(WorkId job);
  // Returns when every tile has been reported.
  void drain();

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    Tile tile;
    std::uint64_t chunk_rows = 0;
    std::uint64_t rows_taken = 0;
    std::size_t lanes_at_work = 0;
    Clock::time_point started_at;
    TileEnded result;

    [[nodiscard]] bool has_rows_left() const { return rows_taken < tile.order.count; }
  };
  using Entries = std::list<Entry>;

  [[nodiscard]] std::uint64_t chunk_rows_for(const Tile& tile) const;
  Entries::iterator next_with_work(std::size_t lane_number);
  void work(std::size_t lane_number);
  void finish_if_done(Entries::iterator entry);

  Backend& backend_;
  Pulse& pulse_;
  ReportTile report_;
  std::size_t lane_count_;
  std::uint64_t resident_threads_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Entries entries_;
  Clock::time_point last_finished_at_;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace gpuherd
