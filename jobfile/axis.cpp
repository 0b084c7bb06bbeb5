#include "gpuherd/jobfile/axis.hpp"

#include <map>
#include <ranges>

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/jobfile/argument_reader.hpp"
#include "gpuherd/jobfile/path_pattern.hpp"
#include "gpuherd/jobfile/table.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

const std::vector<JsonValue>& named_members(const JsonValue* object, std::string_view what) {
  constexpr std::size_t kMaxAxes = 64;
  static const std::vector<JsonValue> none;
  if (object == nullptr) return none;
  if (object->kind != Kind::object || object->items.size() > kMaxAxes)
    fail_type(*object, fmt::format("an object of up to {} names with their {}", kMaxAxes, what));
  return object->items;
}

// As spreadsheets, Python and people write numbers and truth values.
JsonValue as_json(const std::string& text) {
  if (const std::string lower = to_lower(text); lower == "true" || lower == "false")
    return {.kind = Kind::boolean, .text = lower};
  std::string number = text;
  const std::size_t start = number.starts_with('-') ? 1 : 0;
  if (number.find('.') == start) number.insert(start, "0");
  if (number.ends_with('.') && parse_number(text)) number += '0';
  return is_json_number(number) ? JsonValue{.kind = Kind::number, .text = number}
                                : JsonValue{.kind = Kind::string, .text = text};
}

Axis read_range(const JsonValue& range) {
  constexpr std::int64_t kLargest = INT64_MAX / 4;
  check_keys(range, "a range", {"from", "to", "step"});
  const auto number = [&](const char* key, bool optional) -> std::int64_t {
    const JsonValue* value = find_member(range, key);
    if (value == nullptr && !optional) fail_at(range, "this range lacks \"{}\"", key);
    return value != nullptr ? read_integer(*value, -kLargest, kLargest) : 1;
  };
  Axis axis{.names = {range.key}, .from = number("from", false), .step = number("step", true)};
  const std::int64_t span = number("to", false) - axis.from;
  if (axis.step == 0 || (span != 0 && (span < 0) != (axis.step < 0)))
    fail_at(range, R"("step" {} never leads from "from" to "to")", axis.step);
  axis.size = (span / axis.step) + 1;
  return axis;
}

Axis read_values(const JsonValue& values, bool is_for_call) {
  if (values.kind == Kind::object) return read_range(values);
  if (values.kind != Kind::list)
    fail_type(values, R"(a list of values or a range such as {"from": 1, "to": 5})");
  if (values.items.empty()) fail_at(values, "\"{}\" needs at least one value", values.key);
  Axis axis{.names = {values.key}, .cells = values.items, .size = values.items.size()};
  for (JsonValue& value : axis.cells)
    value.text = is_for_call && value.kind != Kind::string ? json_text(value) : read_word(value);
  return axis;
}

Axis read_glob(const JsonValue& pattern, const std::string& folder, bool gives_absolute_paths) {
  const std::string& text = read_string(pattern);
  // Only the folder of "~/" is wanted here: its name is no pattern.
  const bool starts_at_home = text.starts_with("~/");
  const std::string start =
      starts_at_home ? read_path({.kind = Kind::string, .text = "~/"}, folder) : folder;

  Axis axis{Axis::Source::glob, {pattern.key}};
  for (std::string& path :
       blaming(pattern, [&] { return find_paths(text.substr(starts_at_home ? 2 : 0), start); })) {
    if (gives_absolute_paths || starts_at_home) path = path_under(start, path);
    // Or it would pass for an option, or for the home folder.
    if (path.starts_with('-') || path.starts_with('~')) path.insert(0, "./");
    axis.cells.push_back({.kind = Kind::string, .text = std::move(path)});
  }
  if (axis.cells.empty())
    fail_at(pattern, "no path matches {}{}", text,
            starts_at_home || text[0] == '/' ? "" : " in " + folder);
  axis.size = axis.cells.size();
  return axis;
}

Axis read_each(const JsonValue& each, const std::string& folder, const AxisUse& use) {
  if (each.kind == Kind::list) return table_of_objects(each, use);
  if (each.kind != Kind::string) fail_type(each, "the path of a table, or a list of objects");
  return blaming(each,
                 [&] { return load_table(each.text == "-" ? "-" : read_path(each, folder), use); });
}

}  // namespace

JsonValue Axis::value(std::uint64_t row, std::size_t column) const {
  if (!cells.empty()) return cells[(row * names.size()) + column];
  return {.kind = Kind::number,
          .text = std::to_string(from + (step * static_cast<std::int64_t>(row)))};
}

JsonValue Axis::argument(std::uint64_t row, std::size_t column) const {
  const JsonValue cell = value(row, column);
  return respelled.contains(column) && cell.kind == Kind::string ? as_json(cell.text) : cell;
}

std::string Axis::place_of(std::uint64_t row) const {
  if (!lines.empty()) return fmt::format("{}:{}", file, lines.at(row));
  return fmt::format("{} {}", source == Source::table ? "row" : "value", row + 1);
}

void Axis::recognize_values(std::size_t column, const AxisUse& use) {
  struct Example {
    std::size_t first = 0;
    std::size_t count = 0;
  };
  std::map<Kind, Example> examples;
  bool is_json = true;
  bool has_only_digits = true;
  for (std::size_t at = column; at < cells.size(); at += names.size()) {
    if (cells[at].kind == Kind::null) continue;
    const JsonValue read = as_json(cells[at].text);
    ++examples.try_emplace(read.kind, Example{at}).first->second.count;
    is_json = is_json && read.text == cells[at].text;
    has_only_digits =
        has_only_digits && cells[at].text.find_first_not_of("0123456789") == std::string::npos;
  }
  if (examples.size() > 1 && use.is_for_call && !has_only_digits) {
    const auto [odd, usual] =
        std::ranges::minmax(examples | std::views::values, {}, &Example::count);
    fail(
        "{}: \"{}\" is {} here and {} elsewhere, so it is not clear which type a call should get; "
        "mend that value or leave it empty, or give the values as JSON, where each has its own "
        "type",
        place_of(odd.first / names.size()), names[column], shortened(cells[odd.first].text, 40),
        shortened(cells[usual.first].text, 40));
  }
  if (examples.size() != 1) return;
  if (!is_json) respelled.insert(column);
  for (std::size_t at = column; is_json && at < cells.size(); at += names.size()) {
    if (cells[at].kind != Kind::null) cells[at].kind = examples.begin()->first;
  }
}

std::vector<Axis> read_axes(const JsonValue& job, const std::string& folder, const AxisUse& use) {
  std::vector<Axis> axes;
  if (const JsonValue* each = find_member(job, "each"))
    axes.push_back(read_each(*each, folder, use));
  for (const JsonValue& pattern : named_members(find_member(job, "glob"), "patterns"))
    axes.push_back(read_glob(pattern, folder, use.runs_elsewhere));
  for (const JsonValue& values : named_members(find_member(job, "sweep"), "values"))
    axes.push_back(read_values(values, use.is_for_call));
  return axes;
}

bool is_axis_key(const std::string& key) {
  return key == "each" || key == "glob" || key == "sweep";
}

}  // namespace gpuherd
