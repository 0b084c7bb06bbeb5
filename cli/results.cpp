#include <algorithm>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/client/output/columns.hpp"
#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/client/output/result_table.hpp"
#include "gpuherd/client/output/table.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/json/document.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

using Cell = ResultTable::Cell;
using Column = ResultTable::Column;
using Role = ResultTable::Role;

constexpr std::size_t kWidestCell = 40;
constexpr std::size_t kMostWarnings = 3;

std::string csv_field(std::string text, bool for_terminal) {
  if (for_terminal || find_invalid_utf8(text) || text.find('\0') != std::string::npos)
    text = printable_lines(text);
  // A spreadsheet would run it. The apostrophe is its own sign for text.
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  if (start != std::string::npos &&
      std::string_view("=+-@").find(text[start]) != std::string_view::npos && !parse_number(text) &&
      !parse_non_finite(text))
    text.insert(0, "'");
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos && trim(text) == text) return text;

  std::string field = "\"";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

void print_csv(const ResultTable& results, const std::vector<std::size_t>& order) {
  const std::vector<Column> columns = results.columns();
  const bool for_terminal = isatty(STDOUT_FILENO) != 0;
  std::string text;
  const auto add_line = [&](const auto& text_of) {
    for (const Column& column : columns)
      text.append(csv_field(text_of(column), for_terminal))
          .append(&column == &columns.back() ? "\n" : ",");
  };
  add_line([](const Column& column) { return column.name; });
  for (const std::size_t row : order)
    add_line([&](const Column& column) { return results.cell(row, column).text; });
  // Without the mark, Excel takes the file for its system's old encoding.
  if (!for_terminal &&
      std::ranges::any_of(text, [](unsigned char letter) { return letter >= 0x80; }))
    print("\xef\xbb\xbf");
  print(text);
}

Table::Cell shown(const Cell& cell, const Column& column) {
  if (column.name == "peak_memory_bytes" && cell.number)
    return format_size(static_cast<std::uint64_t>(*cell.number));
  if (column.role == Role::result && cell.number &&
      cell.text.find_first_of(".eE") != std::string::npos)
    return fmt::format("{:.6g}", *cell.number);
  const auto* state =
      std::ranges::find(kJobStates, cell.text, [](JobState other) { return name_of(other); });
  if (column.name == "state" && state != kJobStates.end()) return {cell.text, style_of(*state)};
  return cut_middle_to(printable(shortened(cell.text, 1000)), kWidestCell);
}

void print_table(const ResultTable& results, const std::vector<std::size_t>& order) {
  const std::vector<Column> columns = results.columns();
  std::vector<std::string> headings;
  headings.reserve(columns.size());
  for (const Column& column : columns) {
    const bool is_marked = column.has_only_numbers || column.name.starts_with('>');
    headings.push_back((is_marked ? ">" : "") +
                       (column.name == "peak_memory_bytes" ? "peak memory" : column.name));
  }
  Table table(headings);
  for (const std::size_t row : order) {
    std::vector<Table::Cell> cells;
    cells.reserve(columns.size());
    for (const Column& column : columns) cells.push_back(shown(results.cell(row, column), column));
    table.add(std::move(cells));
  }
  print(table.empty() ? "no jobs\n" : table.text());
}

void print_json(const std::vector<JobReport>& jobs, const std::vector<std::size_t>& order) {
  JsonWriter json;
  json.object([&] {
    json.key("jobs").list([&] {
      for (const std::size_t row : order) {
        json.object([&] { write_job_members(json, jobs[row]); });
        print(json.take());
      }
    });
  });
  print(json.take());
}

}  // namespace

int results_command(CommandLine& line) {
  std::vector<std::string> names;
  std::vector<std::string> sort;
  bool csv = false;
  bool json = false;
  QueueChoice choice(line);
  line.jobs(names)
      .values("--sort", "COLUMN,...", sort,
              "By these, and not by id; -COLUMN puts the largest first")
      .flag("--csv", csv, "For pandas or a spreadsheet")
      .json(json)
      .footer("  gpuherd results train --sort -accuracy")
      .parse();
  if (csv && json) fail("give either --csv or --json");

  Queue queue = choice.open();
  ResultTable results;
  std::vector<JobReport> jobs;
  std::vector<std::string> warnings;
  queue.for_each_job(queue.select(names), [&](const JobReport& job) {
    results.add(job);
    if (json) jobs.push_back(job);
    if (!json && !job.warnings.empty())
      warnings.push_back(fmt::format("job {}: {}", job.id.value, join(job.warnings, "; ")));
  });

  const std::vector<std::size_t> order = results.sorted_by(split_commas(sort));
  if (json) {
    print_json(jobs, order);
  } else {
    csv ? print_csv(results, order) : print_table(results, order);
    if (results.has_left_out_columns())
      tell(fmt::format("only the first {} names have columns; --json has all",
                       with_commas(kMaxColumns)));
  }
  for (std::size_t i = 0; i < std::min(warnings.size(), kMostWarnings); ++i) tell(warnings[i]);
  if (warnings.size() > kMostWarnings)
    tell(fmt::format("and {} with warnings", counted(warnings.size() - kMostWarnings, "more job")));
  return 0;
}

}  // namespace gpuherd
