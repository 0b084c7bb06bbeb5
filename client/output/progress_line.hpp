#pragma once

#include <chrono>
#include <string>

#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

// On a terminal, a bar that is gone again afterwards. Elsewhere, or without `with_bar`, it only
// says when jobs have been held up for a while, and why.
class ProgressLine {
 public:
  explicit ProgressLine(bool with_bar);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void show(const Progress& progress);

 private:
  using Clock = std::chrono::steady_clock;

  void draw(const Progress& progress);

  bool animated_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point held_since_ = start_;
  bool told_ = false;
};

}  // namespace gpuherd
