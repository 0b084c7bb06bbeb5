// The program gpuherd-top.
#include <algorithm>

#include "gpuherd/cli/all_users.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/cli/top/lines.hpp"
#include "gpuherd/cli/top/screen.hpp"
#include "gpuherd/client/output/columns.hpp"
#include "gpuherd/client/output/job_table.hpp"
#include "gpuherd/client/output/log_reader.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/redraws.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Key = Screen::Key;

constexpr std::chrono::milliseconds kPeriod{500};
constexpr std::uint32_t kMostGroups = 200;

// From 0 to `last`.
std::size_t moved(std::size_t position, std::size_t last, Key key, std::size_t page) {
  if (key == Key::home) return 0;
  if (key == Key::end) return last;
  const std::size_t step = key == Key::page_up || key == Key::page_down ? page : 1;
  if (key == Key::up || key == Key::page_up) position -= std::min(position, step);
  if (key == Key::down || key == Key::page_down) position += step;
  return std::min(position, last);
}

// The end of a log, as lines that fit.
std::vector<std::string> last_lines(LogReader& log, std::size_t columns) {
  log.skip_to_last(64 * kKiB);
  std::vector<std::string> lines;
  for (std::string& line : settled_lines(log.read_more())) {
    std::ranges::replace(line, '\t', ' ');
    const std::string shown = printable(line);
    std::string_view rest = shown;
    do {
      rest.remove_prefix(
          lines.emplace_back(first_columns(rest, std::max<std::size_t>(columns, 2))).size());
    } while (!rest.empty());
  }
  return lines;
}

class Top {
 public:
  Top(Queue& queue, bool shows_all_users) : queue_(queue), shows_all_users_(shows_all_users) {}

  void run() {
    while (true) {
      draw("↑↓ choose   Enter log   c cancel   q quit");
      const Key key = screen_.show(kPeriod);
      if (key == Key::quit) return;
      // Until a key has chosen a job, the view stays at the top, where the running ones are.
      if (lines_.empty() || key == Key::none) continue;
      position_ = moved(position_, lines_.size() - 1, key, screen_.rows() / 2);
      chosen_ = lines_[position_].jobs;
      if (key == Key::open) show_log(chosen_.first);
      if (key == Key::cancel && lines_[position_].unfinished) confirm_cancel(chosen_);
    }
  }

 private:
  Overview look() try {
    return queue_.overview({}, kMostGroups);
  } catch (const DispatcherStopped&) {
    return {.problems = {"no dispatcher is running; any other gpuherd command starts one"}};
  }

  [[nodiscard]] std::vector<Line> machine_lines(std::size_t most) const try {
    std::vector<Line> lines;
    for (std::string& line :
         split(trim(machine_tables(ask_arbiter(GetMachine{}), screen_.columns())), '\n'))
      lines.push_back({std::move(line)});
    if (lines.size() > most) {
      lines.resize(most);
      lines.back() = {"`gpuherd status --all-users` shows the rest", Style::dim};
    }
    return lines;
  } catch (const Error& error) {
    return {{error.what(), Style::red}};
  }

  std::string log_of(JobId job) try {
    const std::vector<JobReport> reports = queue_.reports({{job, job}});
    return reports.empty() ? "" : reports[0].log;
  } catch (const DispatcherStopped&) {
    return queue_.folder().log_of(job);
  }

  void draw(const std::string& footer) {
    Overview overview = look();
    screen_.begin_frame();
    lines_ = queue_lines_.of(std::move(overview.groups), screen_.columns());
    // The choice follows its job as lines come and go.
    const auto same = std::ranges::find(lines_, chosen_, &Line::jobs);
    position_ = same != lines_.end()
                    ? same - lines_.begin()
                    : std::min(position_, std::max<std::size_t>(lines_.size(), 1) - 1);

    int row = 0;
    screen_.put(
        row++,
        fmt::format("gpuherd  {}{}", overview.tally.text(), overview.paused ? "  (paused)" : ""),
        Style::bold, true);
    for (const std::string& problem : overview.problems) screen_.put(row++, problem, Style::red);
    for (const Line& line :
         shows_all_users_ ? machine_lines(std::max(screen_.rows() * 2 / 3, 1))
                          : device_lines(overview.devices, std::max(screen_.rows() / 2, 3) - 2))
      screen_.put(row++, line.text, line.style);
    screen_.put(++row, queue_lines_.heading(), Style::dim);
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
    std::size_t from_end = 0;
    for (Key key = Key::none; key != Key::back && key != Key::quit && key != Key::open;
         key = screen_.show(kPeriod)) {
      screen_.begin_frame();
      LogReader log(log_of(job));
      const std::vector<std::string> lines = last_lines(log, screen_.columns());
      const std::size_t room = std::min<std::size_t>(std::max(screen_.rows() - 2, 0), lines.size());
      const std::size_t hidden = lines.size() - room;
      const std::size_t first = moved(hidden - std::min(from_end, hidden), hidden, key, room);
      from_end = hidden - first;
      screen_.put(0, fmt::format("job {}{}", job.value, log.exists() ? "" : " has no log"),
                  Style::bold, true);
      for (std::size_t row = 0; row < room; ++row)
        screen_.put(static_cast<int>(row) + 1, lines[first + row]);
      screen_.put(screen_.rows() - 1, "↑↓ scroll   q back", Style::dim);
    }
  }

  Queue& queue_;
  bool shows_all_users_;
  Screen screen_;
  QueueLines queue_lines_;
  std::vector<Line> lines_;
  std::size_t position_ = 0;
  JobRange chosen_;
};

int top_command(CommandLine& line) {
  QueueChoice choice(line);
  bool all_users = false;
  line.flag("--all-users", all_users, "Also who holds each device, and who waits").parse();
  if (!is_terminal(stdin) || !is_terminal(stdout))
    fail("top needs a terminal; scripts can use `gpuherd status --json`");
  Queue queue = choice.open();
  queue.dispatcher();
  // An open view must not undo `gpuherd stop`.
  queue.never_start_dispatcher();
  // Its colours come from the screen, and not from the texts.
  distrust_terminals();
  Top(queue, all_users).run();
  return 0;
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) {
  using namespace gpuherd;
  return run_program(argc, argv, {{"top", "Watch devices and jobs live", top_command}});
}
