#include "gpuherd/client/output/table.hpp"

#include <algorithm>
#include <numeric>

#include "gpuherd/client/output/columns.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

constexpr std::size_t kGap = 2;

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
  rows_.push_back({std::move(cells)});
}

void Table::add_note(std::string_view lines) {
  if (lines.empty()) return;
  for (std::string& line : split(printable_lines(lines), '\n')) {
    std::ranges::replace(line, '\t', ' ');
    rows_.back().notes.push_back(std::move(line));
  }
}

std::string Table::row_text(const Row& row, const std::vector<std::size_t>& widths,
                            std::size_t columns) const {
  constexpr std::string_view kIndent = "    ";
  std::string text;
  std::size_t used = 0;
  std::size_t due = 0;  // where the next column begins
  for (std::size_t column = 0; column < row.cells.size(); due += widths[column++] + kGap) {
    const Cell& cell = row.cells[column];
    if (cell.text.empty()) continue;
    if (column + 1 == widths.size() && due + columns_of(cell.text) > columns) {
      // A heading over nothing is not worth a line of its own.
      const auto is_full = [&](const Row& other) { return other.cells.size() == widths.size(); };
      if (&row == rows_.data() && std::ranges::count_if(rows_, is_full) == 1) break;
      for (const std::string_view line : wrapped(cell.text, columns - kIndent.size()))
        text.append("\n").append(kIndent).append(styled(line, cell.style, stdout));
      break;
    }
    const std::string shown = cut_middle_to(cell.text, widths[column]);
    const std::size_t start =
        right_aligned_[column] ? due + widths[column] - columns_of(shown) : due;
    text.append(start - used, ' ').append(styled(shown, cell.style, stdout));
    used = start + columns_of(shown);
  }
  for (const std::string& note : row.notes) {
    for (const std::string_view line : wrapped(note, columns - kIndent.size() - kGap))
      text.append("\n").append(kIndent).append(styled("| ", Style::dim, stdout)).append(line);
  }
  return text + '\n';
}

std::string Table::text_within(std::size_t columns) const {
  constexpr std::size_t kNarrowest = 12;
  columns = std::max(columns, kNarrowest);
  std::vector<std::size_t> widths = widths_;
  const std::size_t needed =
      std::accumulate(widths.begin(), widths.end() - 1, kGap * (widths.size() - 1)) +
      (rows_[0].cells.size() == widths.size() ? rows_[0].cells.back().text.size() : 0);
  if (needed > columns && widths.at(1) > kNarrowest)
    widths[1] -= std::min(needed - columns, widths[1] - kNarrowest);
  std::string text;
  for (const Row& row : rows_) text += row_text(row, widths, columns);
  return text;
}

}  // namespace gpuherd
