#pragma once

#include <string>
#include <vector>

#include "gpuherd/client/output/terminal.hpp"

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
  [[nodiscard]] std::string text() const { return text_within(SIZE_MAX); }
  // The second column, of names, is narrowed to fit. A last cell that is too long goes under its
  // row.
  [[nodiscard]] std::string text_within(std::size_t columns) const;

 private:
  struct Row {
    std::vector<Cell> cells;
    std::vector<std::string> notes;
  };

  [[nodiscard]] std::string row_text(const Row& row, const std::vector<std::size_t>& widths,
                                     std::size_t columns) const;

  std::vector<bool> right_aligned_;
  std::vector<std::size_t> widths_;
  std::vector<Row> rows_;
};

}  // namespace gpuherd
