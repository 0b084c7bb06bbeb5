#pragma once

#include "gpuherd/worker/steps/courier.hpp"
#include "gpuherd/worker/steps/division.hpp"
#include "gpuherd/worker/steps/steps_job.hpp"

namespace gpuherd {

// One member's part of a job's arrays, by their positions.
class ResidentArrays {
 public:
  // Loads them.
  ResidentArrays(StepsTools& tools, const StepsJob& job, const Team& team,
                 const Division& division);

  [[nodiscard]] const Window& window(std::size_t array) const { return arrays_[array].window; }
  Holdings& holdings(std::size_t array) { return arrays_[array].holdings; }
  void swap(const Swap& swap) { std::swap(arrays_[swap.one], arrays_[swap.other]); }

  // For these, no kernel may be under way.
  void move_to(const Division& division, Courier& courier);
  void check_guards();
  void save();
  void verify();

 private:
  struct Resident {
    Window window;
    Holdings holdings;
  };
  struct Piece {
    DeviceRange range;
    const ArrayHome* home;
  };

  Window make_window(std::size_t array, const Intervals& extent);
  static void add_pieces(std::vector<Piece>& pieces, const Window& window, const Intervals& parts,
                         const ArrayHome& home);
  void move_in_parallel(const std::vector<Piece>& pieces,
                        void (Mover::*move)(const DeviceRange&, const ArrayHome&));
  [[nodiscard]] std::string name_of(std::size_t array) const;

  StepsTools& tools_;
  const StepsJob& job_;
  const Team& team_;
  std::vector<Resident> arrays_;
};

}  // namespace gpuherd
