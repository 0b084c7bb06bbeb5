#include "gpuherd/cli/top/screen.hpp"

#include <clocale>

#include "gpuherd/client/output/columns.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/text/escape.hpp"

#define NCURSES_NOMACROS
#include <curses.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

namespace gpuherd {
namespace {

constexpr int kEscape = 27;

// Where SIGHUP is ignored, nothing else says so.
bool has_terminal_gone() {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return poll(&input, 1, 0) > 0 && (input.revents & (POLLHUP | POLLERR | POLLNVAL)) != 0;
}

attr_t attributes_of(Style style) {
  if (style == Style::bold) return A_BOLD;
  if (style == Style::dim) return A_DIM;
  return style == Style::plain ? A_NORMAL : COLOR_PAIR(static_cast<int>(style));
}

}  // namespace

Screen::Screen() {
  // All that is drawn is UTF-8, whatever the locale says.
  std::setlocale(LC_CTYPE, "C.UTF-8");
#ifdef GPUHERD_SELF_CONTAINED
  // The wheel's ncurses would look only where it was built.
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", 0);
#endif
  initscr();
  cbreak();
  noecho();
  curs_set(0);
  keypad(stdscr, true);
  set_escdelay(50);
  if (environment_variable("NO_COLOR") || start_color() != OK) return;
  use_default_colors();
  init_pair(static_cast<short>(Style::green), COLOR_GREEN, -1);
  init_pair(static_cast<short>(Style::yellow), COLOR_YELLOW, -1);
  init_pair(static_cast<short>(Style::red), COLOR_RED, -1);
}

Screen::~Screen() {
  endwin();
}

void Screen::begin_frame() {
  // ncurses forgets a SIGWINCH that comes while it is handling the one before.
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && is_term_resized(size.ws_row, size.ws_col))
    resizeterm(size.ws_row, size.ws_col);
  rows_ = getmaxy(stdscr);
  columns_ = getmaxx(stdscr);
  erase();
}

void Screen::put(int row, const std::string& text, Style style, bool selected) const {
  if (row < 0 || row >= rows_) return;
  mvaddstr(row, 0, cut_to(printable(text), columns_).c_str());
  const attr_t attributes = attributes_of(style) | (selected ? A_REVERSE : A_NORMAL);
  mvchgat(row, 0, columns_, attributes & ~A_COLOR,
          static_cast<short>(PAIR_NUMBER(static_cast<int>(attributes))), nullptr);
}

Screen::Key Screen::show(std::chrono::milliseconds patience) const {
  move(rows_ - 1, 0);
  timeout(static_cast<int>(patience.count()));
  switch (getch()) {
    case ERR:
      return has_terminal_gone() ? Key::quit : Key::none;
    case KEY_RESIZE:
      return Key::none;
    case KEY_UP:
    case 'k':
      return Key::up;
    case KEY_DOWN:
    case 'j':
      return Key::down;
    case KEY_PPAGE:
      return Key::page_up;
    case KEY_NPAGE:
      return Key::page_down;
    case KEY_HOME:
      return Key::home;
    case KEY_END:
      return Key::end;
    case '\n':
    case 'l':
      return Key::open;
    case kEscape:
      return Key::back;
    case 'c':
      return Key::cancel;
    case 'y':
      return Key::yes;
    case 'q':
      return Key::quit;
    default:
      return Key::other;
  }
}

}  // namespace gpuherd
