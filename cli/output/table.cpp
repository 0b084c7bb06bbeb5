#include "gpuherd/cli/output/table.hpp"

#include <algorithm>

#include "gpuherd/cli/output/columns.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

Table::Table(const std::vector<std::string>& headings) : widths_(headings.size()) {
  std::vector<Cell> cells;
  for (const std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    cells.emplace_back(heading.substr(right_aligned_.back() ? 1 : 0), Style::dim);
  }
  add(std::move(cells));
}

void Table::add(std::vector<Cell> cells) {
  for (std::size_t column = 0; column < cells.size(); ++column) {
    cells[column].text = printable(cells[column].text);
    widths_.at(column) = std::max(widths_.at(column), columns_of(cells[column].text));
  }
  while (!cells.empty() && cells.back().text.empty()) cells.pop_back();
  rows_.push_back({std::move(cells), ""});
}

void Table::add_note(std::string_view lines) {
  if (lines.empty()) return;
  for (const std::string& line : split(printable_lines(lines), '\n')) {
    rows_.back().notes += styled("    | ", Style::dim, stdout) + line + '\n';
  }
}

std::string Table::text() const {
  std::string text;
  for (const Row& row : rows_) {
    for (std::size_t column = 0; column < row.cells.size(); ++column) {
      const Cell& cell = row.cells[column];
      const std::string padding(widths_[column] - columns_of(cell.text), ' ');
      if (right_aligned_[column]) text += padding;
      text += styled(cell.text, cell.style, stdout);
      if (column + 1 < row.cells.size()) text += (right_aligned_[column] ? "" : padding) + "  ";
    }
    text += '\n' + row.notes;
  }
  return text;
}

}  // namespace gpuherd
