#pragma once

#include <string>
#include <vector>

#include "gpuherd/cli/output/terminal.hpp"

namespace gpuherd {

// Aligned columns. Every text is made printable here, so no caller can forget it.
class Table {
 public:
  struct Cell {
    Cell(std::string cell_text, Style cell_style = Style::plain)
        : text(std::move(cell_text)), style(cell_style) {}
    Cell(const char* cell_text) : text(cell_text) {}

    std::string text;
    Style style = Style::plain;
  };

  // A heading that starts with ">" marks a column of numbers.
  explicit Table(const std::vector<std::string>& headings);

  void add(std::vector<Cell> cells);
  // Lines of their own under the last row.
  void add_note(std::string_view lines);

  [[nodiscard]] bool empty() const { return rows_.size() <= 1; }
  [[nodiscard]] std::string text() const;

 private:
  struct Row {
    std::vector<Cell> cells;
    std::string notes;
  };

  std::vector<bool> right_aligned_;
  std::vector<std::size_t> widths_;
  std::vector<Row> rows_;
};

}  // namespace gpuherd
