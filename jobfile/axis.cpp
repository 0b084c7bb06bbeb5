#include "gpuherd/jobfile/axis.hpp"

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/posix/file.hpp"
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
