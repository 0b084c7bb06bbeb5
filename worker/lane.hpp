#pragma once

#include "gpuherd/worker/pulse.hpp"
#include "gpuherd/worker/stage.hpp"
#include "gpuherd/worker/tile.hpp"

namespace gpuherd {

// Takes one chunk of a tile at a time from its input to its output, through a stream, pinned memory
// and device memory that it reuses.
class Lane {
 public:
  Lane(Backend& backend, Pulse& pulse)
      : backend_(backend), pulse_(pulse), mover_(backend), stage_(backend) {}

  // Where memory is short, works in smaller pieces.
  Totals run(const Tile& tile, Interval rows);

 private:
  // Before a job's first piece.
  void probe(const Tile& tile, Interval piece);
  void run_in_place(const Tile& tile, Interval rows);
  Totals run_on_copies(const Tile& tile, Interval rows);
  bool is_due_for_watching(const Tile& tile, Interval rows);
  void watch_copies(const Tile& tile, Interval rows);
  Stage::Load loader_for(const Tile& tile);

  Backend& backend_;
  Pulse& pulse_;
  Mover mover_;
  Stage stage_;
  // What fitted when memory last ran out, and the job that it happened to.
  std::uint64_t most_rows_ = UINT64_MAX;
  WorkId cramped_job_;
  // How far this lane has come with the job that it last worked on.
  WorkId watched_job_;
  std::uint64_t pieces_run_ = 0;
  std::uint64_t bytes_run_ = 0;
};

}  // namespace gpuherd
