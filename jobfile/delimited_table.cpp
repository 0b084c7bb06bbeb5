#include "gpuherd/jobfile/delimited_table.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/jobfile/csv_records.hpp"
#include "gpuherd/jobfile/placeholders.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

// A title and its notes are not longer.
constexpr std::size_t kRecordsSearched = 50;

struct Header {
  char delimiter = '\0';
  CsvRecord record;
  std::size_t known_names = 0;

  [[nodiscard]] auto merit() const { return std::pair(known_names, record.cells.size()); }
};

// Of a spreadsheet's cell, which may have got a no-break space from a web page.
std::string column_name(std::string cell) {
  for (std::size_t at = 0; (at = cell.find("\xc2\xa0", at)) != std::string::npos;)
    cell.replace(at, 2, " ");
  return std::string(trim(cell));
}

bool has_decimal_comma(std::string cell) {
  // As in 1.234,5.
  if (const std::size_t dot = cell.find('.'); dot < 4 && cell.find(',') == dot + 4)
    cell.erase(dot, 1);
  const std::size_t comma = cell.find(',');
  return comma != std::string::npos && is_json_number(cell.replace(comma, 1, "."));
}

bool is_spreadsheet_error(const std::string& cell) {
  // Most have one form in every language, as #VALUE! and #WERT! do.
  const bool has_usual_form =
      cell.size() > 3 && cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?')) &&
      cell.find_first_of("abcdefghijklmnopqrstuvwxyz ") == std::string::npos;
  return has_usual_form || is_among(cell, {"#N/A", "#NV", "#N/D"}) ||
         (cell.starts_with("Err:") && parse_digits(cell.substr(4)));
}

bool is_sum_of_column(std::span<const CsvRecord> rows, std::size_t position) {
  const std::optional<double> last = parse_number(rows.back().cells[position]);
  double sum = 0;
  for (const CsvRecord& row : rows.first(rows.size() - 1))
    sum += parse_number(row.cells[position]).value_or(NAN);
  return rows.size() > 2 && last && *last != 0 && std::abs((sum / *last) - 1) < 1e-9;
}

class DelimitedTable {
 public:
  DelimitedTable(const std::string& name, std::string_view text, const AxisUse& use)
      : name_(name), text_(text), use_(use) {
    for (const std::string& placeholder : use.placeholders) wanted_.insert(to_lower(placeholder));
  }

  Axis read() && {
    header_ = find_header();
    name_columns();
    std::vector<CsvRecord> rows = read_rows();
    if (rows.empty()) refuse(header_.record, "the header has no rows under it");
    for (const CsvRecord& row : rows) check_row(row);
    for (std::size_t row = 1; row < rows.size(); ++row) {
      if (rows[row].line > rows[row - 1].line + 1) refuse_second_table(rows[row]);
    }

    refuse_totals(rows);
    table_.file = name_;
    for (const CsvRecord& row : rows) table_.lines.push_back(row.line);
    table_.size = rows.size();
    table_.cells.resize(rows.size() * positions_.size());
    for (std::size_t column = 0; column < positions_.size(); ++column) take_column(column, rows);
    return std::move(table_);
  }

 private:
  // Excel names it in a line of its own.
  [[nodiscard]] std::string delimiters() const {
    const std::string_view line = text_.substr(text_.starts_with('"') ? 1 : 0, 5);
    return line.size() == 5 && to_lower(line).starts_with("sep=")
               ? std::string{line[4]}
               : std::string{'\0', ',', ';', '\t'};
  }

  [[nodiscard]] std::size_t known_names_in(const CsvRecord& record) const {
    return std::ranges::count_if(record.cells, [&](const std::string& cell) {
      return !cell.empty() && wanted_.contains(to_lower(column_name(cell)));
    });
  }

  // A call needs no placeholders, so its header is the first line that could be arguments' names.
  // A word that stands alone above a wider table is a title.
  static const CsvRecord* header_for_call(const std::vector<CsvRecord>& records) {
    const auto is_name = [](const std::string& cell) {
      return cell.empty() || is_identifier(column_name(cell));
    };
    const CsvRecord* lone_word = nullptr;
    for (const CsvRecord& record : records) {
      const bool has_names = std::ranges::all_of(record.cells, is_name);
      if (record.filled_width() > 1 && has_names) return &record;
      if (record.filled_width() > 2 || (record.filled_width() > 1 && lone_word != nullptr))
        return nullptr;
      if (has_names && lone_word == nullptr) lone_word = &record;
    }
    return lone_word;
  }

  [[nodiscard]] Header find_header() const {
    Header best;
    const auto consider = [&](Header candidate) {
      if (candidate.merit() > best.merit()) best = std::move(candidate);
    };
    std::vector<std::string> first_cells;
    for (const char delimiter : delimiters()) {
      const std::vector<CsvRecord> records =
          parse_csv(text_, {.delimiter = delimiter, .is_strict = false}, kRecordsSearched).records;
      for (const CsvRecord& record : records) {
        const std::size_t known = known_names_in(record);
        // Of two lines that know as many names, the later one is data.
        if (known > 0 && (known > best.known_names || record.line == best.record.line))
          consider({delimiter, record, known});
      }
      if (const CsvRecord* names = use_.is_for_call ? header_for_call(records) : nullptr)
        consider({delimiter, *names});
      if (!records.empty() && records[0].cells.size() > first_cells.size())
        first_cells = records[0].cells;
    }
    if (best.record.cells.empty()) refuse_without_header(first_cells);
    return best;
  }

  [[noreturn]] void refuse_without_header(const std::vector<std::string>& first_cells) const {
    const std::string first_line = shortened(join(first_cells, ", "), 100);
    if (use_.is_for_call)
      fail("{} needs a header with the names of the function's arguments; its first line has: {}",
           name_, first_line);
    const auto name = std::ranges::find_if(use_.placeholders, [](const std::string& other) {
      return is_identifier(other) && other != "id";
    });
    if (name == use_.placeholders.end())
      fail(
          "the job uses no column of {}; write {{NAME}} where a value belongs. Its first line has: "
          "{}",
          name_, first_line);
    fail(
        "{} has no header with a column \"{}\", separated by commas, semicolons or tabs; its first "
        "line has: {}",
        name_, *name, first_line);
  }

  // A column without a name, such as the index that pandas writes, is left out.
  void name_columns() {
    for (std::size_t position = 0; position < header_.record.cells.size(); ++position) {
      std::string name = column_name(header_.record.cells[position]);
      if (name.empty()) continue;
      if (std::ranges::count(table_.names, name) > 0)
        refuse(header_.record, fmt::format("two columns are called \"{}\"", name));
      if (positions_.size() == kMaxColumns)
        refuse(header_.record,
               fmt::format("a table has at most {} columns", with_commas(kMaxColumns)));
      table_.names.push_back(std::move(name));
      positions_.push_back(position);
    }
  }

  [[nodiscard]] std::vector<CsvRecord> read_rows() const {
    std::string_view rest = text_;
    for (std::size_t line = 0; line < header_.record.line; ++line)
      rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1);

    CsvRecords rows = parse_csv(rest, {header_.delimiter}, kMaxJobsPerFile + 1);
    if (const std::optional<std::size_t> line = rows.line_of_bad_quote) {
      // Where no value is in quotes, one that is inside a value is only a letter.
      rows = parse_csv(rest, {header_.delimiter, '\xff'}, kMaxJobsPerFile + 1);
      const auto is_quoted = [](const std::string& cell) { return cell.starts_with('"'); };
      if (std::ranges::any_of(rows.records, [&](const CsvRecord& row) {
            return std::ranges::any_of(row.cells, is_quoted);
          }))
        refuse({header_.record.line + *line},
               "a quote is not closed, or is out of place; put the whole value in quotes, and "
               "double those inside it");
    }
    if (rows.records.size() > kMaxJobsPerFile)
      fail("{} has more rows than the limit of {} jobs", name_, with_commas(kMaxJobsPerFile));
    for (CsvRecord& row : rows.records) row.line += header_.record.line;
    return std::move(rows.records);
  }

  void check_row(const CsvRecord& row) const {
    const std::size_t width = positions_.back() + 1;
    // A remark may stand under a last column without a name, but a stray delimiter adds a cell.
    if (row.filled_width() > width && row.cells.size() > header_.record.cells.size())
      refuse(row, fmt::format("this row has {}, and the header in line {} has {}; put a value that "
                              "holds the delimiter in quotes",
                              counted(row.cells.size(), "value"), header_.record.line,
                              header_.record.cells.size()));
    if (row.cells.size() < width)
      refuse(row, fmt::format("this row has {}, and the header in line {} has {}; add the missing "
                              "ones, even if they are empty, or remove the row",
                              counted(row.cells.size(), "value"), header_.record.line, width));
    if (std::ranges::equal(positions_, table_.names, {},
                           [&](std::size_t position) { return row.cells[position]; }))
      refuse(row, "this row repeats the header; remove it");
  }

  void refuse_totals(const std::vector<CsvRecord>& rows) const {
    std::string label = to_lower(rows.back().cells[positions_[0]]);
    if (label.ends_with(':')) label.pop_back();
    // These words may be values too, as in a column of max, mean and sum.
    const bool adds_up =
        is_among(label, {"", "sum", "summe", "gesamt", "somme", "suma", "all"}) &&
        std::ranges::any_of(positions_, [&](std::size_t at) { return is_sum_of_column(rows, at); });
    if (adds_up || is_among(label, {"total", "totals", "grand total", "subtotal", "total result",
                                    "gesamtergebnis"}))
      refuse(rows.back(), "this is a row of totals; remove it, or move it up if it is a job");
  }

  void refuse_second_table(const CsvRecord& row) const {
    const auto own = std::ranges::find_if(positions_, [&](std::size_t position) {
      return row.cells[position] == header_.record.cells[position];
    });
    if (own != positions_.end())
      refuse(row, fmt::format("this row has the heading \"{}\" as a value; if another table starts "
                              "here, give it a file of its own, and else remove the gap above it",
                              row.cells[*own]));
  }

  void take_column(std::size_t column, std::span<CsvRecord> rows) {
    const std::string& name = table_.names[column];
    const std::size_t position = positions_[column];
    const auto first_where = [&](auto test) {
      const auto row = std::ranges::find_if(
          rows, [&](const CsvRecord& other) { return test(other.cells[position]); });
      return row != rows.end() ? &*row : nullptr;
    };
    const CsvRecord* gap = first_where([](const std::string& cell) { return cell.empty(); });
    if (gap != nullptr && use_.placeholders.contains(name))
      table_.warnings.push_back(fmt::format("{}:{}: \"{}\" has no value, so {{{}}} is empty there",
                                            name_, gap->line, name, name));
    const CsvRecord* comma =
        header_.delimiter != ',' && use_.takes(name) ? first_where(has_decimal_comma) : nullptr;
    if (comma != nullptr)
      refuse(*comma,
             fmt::format("\"{}\" is {}, which programs do not read as a number; write a "
                         "decimal point, or use a table with commas or JSON if it is a list",
                         name, comma->cells[position]));

    const CsvRecord* failure = use_.takes(name) ? first_where(is_spreadsheet_error) : nullptr;
    if (failure != nullptr)
      refuse(*failure, fmt::format("\"{}\" is {}, which is how a spreadsheet shows a formula that "
                                   "has failed; mend it there, and save the table again",
                                   name, failure->cells[position]));

    for (std::size_t at = column; CsvRecord & row : rows) {
      std::string& text = row.cells[position];
      if (!text.empty()) table_.cells[at] = {.kind = Kind::string, .text = std::move(text)};
      at += positions_.size();
    }
    table_.recognize_values(column, use_);
  }

  [[noreturn]] void refuse(const CsvRecord& record, const std::string& fault) const {
    fail("{}:{}: {}", name_, record.line, fault);
  }

  const std::string& name_;
  std::string_view text_;
  const AxisUse& use_;
  std::set<std::string> wanted_;  // in lower case, so that a slip there is named as one
  Header header_;
  std::vector<std::size_t> positions_;  // of the columns that have names
  Axis table_{Axis::Source::table};
};

}  // namespace

Axis read_delimited_table(const std::string& name, std::string_view text, const AxisUse& use) {
  return DelimitedTable(name, text, use).read();
}

}  // namespace gpuherd
