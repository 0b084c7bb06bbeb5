#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "gpuherd/client/output/terminal.hpp"

namespace gpuherd {

// The terminal through ncurses, for as long as this lives.
class Screen {
 public:
  enum class Key : std::uint8_t {
    none,
    up,
    down,
    page_up,
    page_down,
    home,
    end,
    open,
    back,
    cancel,
    yes,
    quit,
    other
  };

  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  [[nodiscard]] int rows() const { return rows_; }
  [[nodiscard]] int columns() const { return columns_; }

  void begin_frame();
  // Made printable, and cut to the width.
  void put(int row, const std::string& text, Style style = Style::plain,
           bool selected = false) const;
  // Shows the frame, and waits. A change of size counts as `none`.
  [[nodiscard]] Key show(std::chrono::milliseconds patience) const;

 private:
  int rows_ = 0;
  int columns_ = 0;
};

}  // namespace gpuherd
