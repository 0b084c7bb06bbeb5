// The program gpuherd-top.
#include <algorithm>

#include "gpuherd/cli/log_reader.hpp"
#include "gpuherd/cli/output/job_table.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/cli/top/lines.hpp"
#include "gpuherd/cli/top/screen.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Key = Screen::Key;

constexpr std::chrono::milliseconds kPeriod{500};
constexpr std::uint32_t kMostGroups = 200;

class Top {
 public:
  explicit Top(Queue& queue) : queue_(queue) {}

  void run() {
    while (true) {
      draw("↑↓ choose   Enter log   c cancel   q quit");
      const Key key = screen_.show(kPeriod);
      if (key == Key::quit) return;
      if (lines_.empty()) continue;
      if (key == Key::up && position_ > 0) --position_;
      if (key == Key::down && position_ + 1 < lines_.size()) ++position_;
      chosen_ = lines_[position_].jobs;
      if (key == Key::open) show_log(chosen_.first);
      if (key == Key::cancel) confirm_cancel(chosen_);
    }
  }

 private:
  void draw(const std::string& footer) {
    Overview overview = queue_.overview({}, kMostGroups);
    lines_ = queue_lines_.of(std::move(overview.groups));
    // The choice follows its job as lines come and go.
    const auto same = std::ranges::find(lines_, chosen_, &Line::jobs);
    position_ = same != lines_.end()
                    ? same - lines_.begin()
                    : std::min(position_, std::max<std::size_t>(lines_.size(), 1) - 1);

    screen_.begin_frame();
    int row = 0;
    screen_.put(
        row++,
        fmt::format("gpuherd  {}{}", overview.tally.text(), overview.paused ? "  (paused)" : ""),
        Style::bold, true);
    for (const std::string& problem : overview.problems) screen_.put(row++, problem, Style::red);
    for (const Line& line : device_lines(overview.devices, std::max(screen_.rows() / 2, 3) - 2))
      screen_.put(row++, line.text, line.style);
    screen_.put(++row, QueueLines::heading(), Style::dim);
    const auto room = static_cast<std::size_t>(std::max(screen_.rows() - row - 2, 1));
    const std::size_t first = position_ < room ? 0 : position_ + 1 - room;
    for (std::size_t i = first; i < std::min(lines_.size(), first + room); ++i) {
      screen_.put(++row, lines_[i].text, lines_[i].style, i == position_);
    }
    screen_.put(screen_.rows() - 1, footer, Style::dim);
  }

  void confirm_cancel(JobRange jobs) {
    Key key = Key::none;
    while (key == Key::none) {
      draw(fmt::format("Cancel {}? y for yes, any other key for no", format_range(jobs)));
      key = screen_.show(kPeriod);
    }
    if (key == Key::yes) queue_.cancel({jobs});
  }

  void show_log(JobId job) {
    int scrolled = 0;
    for (Key key = Key::none; key != Key::back && key != Key::quit && key != Key::open;
         key = screen_.show(kPeriod)) {
      LogReader log(queue_.folder().log_of(job));
      log.skip_to_last(64 * kKiB);
      const std::vector<std::string> lines = split(trim(log.read_more()), '\n');
      screen_.begin_frame();
      const int room = screen_.rows() - 2;
      const int hidden = std::max(static_cast<int>(lines.size()) - room, 0);
      scrolled =
          std::clamp(scrolled + (key == Key::up ? 1 : 0) - (key == Key::down ? 1 : 0), 0, hidden);
      screen_.put(0, fmt::format("job {}{}", job.value, log.exists() ? "" : " has no log"),
                  Style::bold, true);
      for (int row = 0; row < std::min(room, static_cast<int>(lines.size())); ++row) {
        // Of a progress bar that redraws itself, only the last state.
        const std::string& line = lines[hidden - scrolled + row];
        std::string shown(trim(line).empty()
                              ? ""
                              : line.substr(line.rfind('\r', line.find_last_not_of('\r')) + 1));
        std::ranges::replace_if(
            shown, [](char letter) { return letter == '\t' || letter == '\r'; }, ' ');
        screen_.put(row + 1, shown);
      }
      screen_.put(screen_.rows() - 1, "↑↓ scroll   q back", Style::dim);
    }
  }

  Queue& queue_;
  Screen screen_;
  QueueLines queue_lines_;
  std::vector<Line> lines_;
  std::size_t position_ = 0;
  JobRange chosen_;
};

int top_command(const Call& /*call*/) {
  if (!is_terminal(stdin) || !is_terminal(stdout))
    fail("top needs a terminal; scripts can use `gpuherd status --json`");
  Queue queue;
  Top(queue).run();
  return 0;
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) {
  using namespace gpuherd;
  return run_program(argc, argv,
                     {{"top", "Watch devices and jobs live", top_command, [](Options&, Call&) {}}});
}
