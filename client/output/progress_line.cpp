#include "gpuherd/client/output/progress_line.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "gpuherd/client/output/columns.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

ProgressLine::ProgressLine(bool with_bar) : animated_(with_bar && is_terminal(stderr)) {}

ProgressLine::~ProgressLine() {
  if (drawn_) std::fputs("\r\x1b[K", stderr);
}

void ProgressLine::show(const Progress& progress) {
  constexpr std::chrono::seconds kWorthTelling{3};
  if (animated_) return draw(progress);
  if (progress.obstacle.empty()) {
    held_since_ = Clock::now();
    told_ = false;
  } else if (Clock::now() - held_since_ > kWorthTelling && !std::exchange(told_, true)) {
    tell("waiting: " + progress.obstacle);
  }
}

void ProgressLine::draw(const Progress& progress) {
  constexpr int kBarCells = 24;
  const Tally& tally = progress.tally;
  const double done = (static_cast<double>(tally.total() - tally.unfinished()) +
                       (static_cast<double>(progress.thousandths_running) / 1000)) /
                      static_cast<double>(tally.total());
  std::string line;
  for (int cell = 0; cell < kBarCells; ++cell) line += cell + 1 <= done * kBarCells ? "█" : "░";
  line += fmt::format(" {:3}%  {}  {}", static_cast<int>(100 * done),
                      format_duration(Clock::now() - start_),
                      progress.obstacle.empty() ? tally.text() : printable(progress.obstacle));
  std::fputs(
      fmt::format("\r{}\x1b[K", cut_to(line, std::max<std::size_t>(terminal_width(stderr), 2) - 1))
          .c_str(),
      stderr);
  drawn_ = true;
}

}  // namespace gpuherd
