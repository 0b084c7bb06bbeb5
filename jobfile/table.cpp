#include "gpuherd/jobfile/table.hpp"

#include <algorithm>
#include <map>

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/delimited_table.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

// Every line keeps its number.
std::string lines_as_list(std::string_view lines) {
  std::string list = "[";
  for (const std::string& line : split(lines, '\n'))
    list.append(line).append(trim(line).ends_with('}') ? ",\n" : "\n");
  return list + "]";
}

// With their positions.
std::map<std::string, std::size_t> find_columns(const JsonValue& list) {
  std::map<std::string, std::size_t> columns;
  for (const JsonValue& row : list.items) {
    if (row.kind != Kind::object) fail_type(row, R"(a row such as {"lr": 0.1, "seed": 1})");
    for (const JsonValue& member : row.items) columns.emplace(member.key, columns.size());
    if (columns.size() > kMaxColumns)
      fail_at(row, "a table has at most {} columns", with_commas(kMaxColumns));
  }
  if (columns.empty()) fail_at(list, "this table has no rows with values");
  if (list.items.size() * columns.size() > kMaxJsonValues)
    fail_at(list, "a table has at most {} cells", with_commas(kMaxJsonValues));
  return columns;
}

void refuse_unless_text(const std::string& name, std::string_view text) {
  if (text.starts_with("PK\3\4") || text.starts_with("\xd0\xcf\x11\xe0"))
    fail("{} is in a spreadsheet's own format; save it as CSV", name);
  if (text.find('\0') != std::string_view::npos)
    fail("{} is not a text file: it holds a zero byte", name);
  if (const std::optional<std::size_t> at = find_invalid_utf8(text))
    fail("{}:{}: this is not UTF-8; save the table as \"CSV UTF-8\"", name,
         std::ranges::count(text.substr(0, *at), '\n') + 1);
  if (trim(text).empty()) fail("{} is empty", name);
}

}  // namespace

Axis load_table(const std::string& path, const AxisUse& use) {
  const std::string name = path == "-" ? "standard input" : path;
  const std::string text = read_text_file(path, kMaxJobFileBytes);
  refuse_unless_text(name, text);

  const std::string_view start = trim(text);
  const bool is_list = start.starts_with('[') && trim(start.substr(1)).starts_with('{');
  if (!is_list && !start.starts_with('{') &&
      to_lower(path).find(".json", path.rfind('/') + 1) == std::string::npos)
    return read_delimited_table(name, text, use);

  const JsonDocument document(name, start.starts_with('[') ? text : lines_as_list(text));
  try {
    return table_of_objects(document.root(), use);
  } catch (const JsonError& error) {
    throw document.explain(error);
  }
}

Axis table_of_objects(const JsonValue& list, const AxisUse& use) {
  Axis table{.source = Axis::Source::table, .size = read_list(list).size()};
  std::map<std::string, std::size_t> columns = find_columns(list);
  table.names.resize(columns.size());
  for (const auto& [column, position] : columns) table.names[position] = column;

  table.cells.resize(table.size * columns.size());
  std::set<std::string> with_gaps;
  for (std::size_t first = 0; const JsonValue& row : list.items) {
    for (const JsonValue& member : row.items) {
      JsonValue& cell = table.cells[first + columns[member.key]] = member;
      if (cell.kind != Kind::string) cell.text = json_text(cell);
    }
    for (const auto& [column, position] : columns) {
      JsonValue& cell = table.cells[first + position];
      if (cell.kind != Kind::null) continue;
      const bool is_absent = std::exchange(cell.text, {}).empty();
      if (!use.placeholders.contains(column)) continue;
      if (is_absent) fail_at(row, "this row lacks \"{}\", which the job uses", column);
      if (with_gaps.insert(column).second)
        table.warnings.push_back(
            fmt::format("row {0} has no value for \"{1}\", so {{{1}}} is empty there",
                        (first / columns.size()) + 1, column));
    }
    first += columns.size();
  }
  return table;
}

}  // namespace gpuherd
