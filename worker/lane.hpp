#pragma once

#include <memory>
#include <span>
#include <vector>

#include "gpuherd/worker/backend.hpp"
#include "gpuherd/worker/input_watch.hpp"
#include "gpuherd/worker/pulse.hpp"
#include "gpuherd/worker/tile.hpp"

namespace gpuherd {

// Takes one chunk of a tile at a time from its input to its output, through a stream, pinned memory
// and device memory that it reuses.
class Lane {
 public:
  Lane(Backend& backend, Pulse& pulse) : backend_(backend), pulse_(pulse) {}

  // Where memory is short, works in smaller pieces.
  void run(const Tile& tile, std::uint64_t first, std::uint64_t count);

 private:
  // One split array's part of the chunk.
  struct Slice {
    std::size_t argument = 0;
    const BoundArray* array = nullptr;
    std::span<std::byte> host;
    std::span<std::byte> guard;  // follows a user kernel's output, to show an overrun
    const DeviceMemory* device = nullptr;
  };

  struct Scratch {
    std::unique_ptr<DeviceMemory> memory;
    std::size_t bytes = 0;
  };

  void run_piece(const Tile& tile, std::uint64_t first, std::uint64_t count);
  std::vector<Slice> lay_out(const Tile& tile, std::uint64_t first, std::uint64_t count,
                             bool in_place);
  void provide_device_memory(std::vector<Slice>& slices);
  static void bring_in(const Tile& tile, const Slice& slice, std::uint64_t first);
  void compute(const Tile& tile, const std::vector<Slice>& slices, std::uint64_t first,
               std::uint64_t count);
  void send_to_device(const Slice& slice);
  bool is_due_for_watching(const Tile& tile, std::uint64_t count);
  void fetch_watched(const Tile& tile, const std::vector<Slice>& slices, InputWatch& watch);
  static void bring_out(const Tile& tile, const Slice& slice, std::uint64_t first);

  Backend& backend_;
  Pulse& pulse_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<PinnedMemory> staging_;
  std::vector<Scratch> scratch_;
  // What fitted when memory last ran out, and the job that it happened to.
  std::uint64_t most_rows_ = UINT64_MAX;
  WorkId cramped_job_;
  // How far this lane has come with the job that it last worked on.
  WorkId watched_job_;
  std::uint64_t pieces_run_ = 0;
  std::uint64_t bytes_run_ = 0;
};

}  // namespace gpuherd
