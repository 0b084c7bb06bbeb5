#include "gpuherd/jobfile/sweep.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

constexpr std::size_t kMaxAxes = 64;

// What stands between braces anywhere in `value`; "$name" for the shell's own ${name}.
void collect_braced(const JsonValue& value, std::set<std::string>& found) {
  for (const JsonValue& item : value.items) collect_braced(item, found);
  const std::string& text = value.text;
  for (std::size_t open = text.find('{'); open != std::string::npos;
       open = text.find('{', open + 1)) {
    const std::size_t close = text.find_first_of("{}", open + 1);
    if (close == std::string::npos || text[close] != '}') continue;
    found.insert((open > 0 && text[open - 1] == '$' ? "$" : "") +
                 text.substr(open + 1, close - open - 1));
  }
}

std::string near_miss(const std::string& name, const std::set<std::string>& braced) {
  if (braced.contains("$" + name)) return fmt::format("; ${{{}}} is left to the shell", name);
  for (const std::string& other : braced) {
    if (other.starts_with(name + ":") || suggest(trim(other), {name}).ends_with('?'))
      return fmt::format("; did you mean {{{}}} where it says {{{}}}?", name, other);
  }
  return "";
}

}  // namespace

Sweep::Sweep(const JsonValue* description, bool is_for_call) {
  if (description == nullptr) return;
  if (description->kind != Kind::object || description->items.size() > kMaxAxes) {
    fail_type(*description, fmt::format("an object of up to {} names with their values", kMaxAxes));
  }
  for (const JsonValue& member : description->items)
    axes_.push_back(read_axis(member, is_for_call));
  for (Axis& axis : std::views::reverse(axes_)) {
    if (axis.size > kMaxJobsPerFile / size_) {
      fail_at(*description, "this sweep has more than the limit of {} jobs",
              with_commas(kMaxJobsPerFile));
    }
    axis.stride = size_;
    size_ *= axis.size;
  }
}

Sweep::Axis Sweep::read_axis(const JsonValue& description, bool is_for_call) {
  Axis axis{description.key};
  if (description.kind == Kind::list) {
    if (description.items.empty())
      fail_at(description, "\"{}\" needs at least one value", axis.name);
    axis.listed = description.items;
    for (JsonValue& value : axis.listed)
      value.text = is_for_call && value.kind != Kind::string ? json_text(value) : read_word(value);
    axis.size = axis.listed.size();
    return axis;
  }
  if (description.kind != Kind::object) {
    fail_type(description, R"(a list of values or a range such as {"from": 1, "to": 5})");
  }
  check_keys(description, "a range", {"from", "to", "step"});
  constexpr std::int64_t kLargest = INT64_MAX / 4;
  const auto number = [&](const char* key, bool optional) -> std::int64_t {
    const JsonValue* value = find_member(description, key);
    if (value == nullptr && !optional) fail_at(description, "this range lacks \"{}\"", key);
    return value != nullptr ? read_integer(*value, -kLargest, kLargest) : 1;
  };
  axis.from = number("from", false);
  axis.step = number("step", true);
  const std::int64_t span = number("to", false) - axis.from;
  if (axis.step == 0 || (span != 0 && (span < 0) != (axis.step < 0))) {
    fail_at(description, "\"step\" {} never leads from \"from\" to \"to\"", axis.step);
  }
  axis.size = (span / axis.step) + 1;
  return axis;
}

JsonValue Sweep::value_of(const Axis& axis, std::uint64_t combination) {
  const std::uint64_t position = combination / axis.stride % axis.size;
  if (!axis.listed.empty()) return axis.listed[position];
  const std::int64_t number = axis.from + (axis.step * static_cast<std::int64_t>(position));
  return {.kind = Kind::number, .text = std::to_string(number)};
}

std::string Sweep::label(std::uint64_t combination) const {
  std::vector<std::string> parts;
  parts.reserve(axes_.size());
  for (const Axis& axis : axes_)
    parts.push_back(axis.name + "=" + value_of(axis, combination).text);
  return join(parts, ",");
}

JsonValue Sweep::fill(const JsonValue& job, std::uint64_t combination) const {
  JsonValue filled = job;
  if (axes_.empty()) return filled;
  const JsonValue* shell = find_member(job, "shell");
  const ShellContext context(shell == nullptr || is_bourne_shell(shell->text));
  for (JsonValue& member : filled.items) {
    const bool in_shell = member.key == "command" && member.kind == Kind::string;
    fill_value(member, combination, in_shell ? std::optional(context) : std::nullopt);
  }
  return filled;
}

void Sweep::pass_as_keywords(JsonValue& job, std::uint64_t combination) const {
  auto keywords = std::ranges::find(job.items, "kwargs", &JsonValue::key);
  if (keywords == job.items.end()) keywords = job.items.insert(keywords, {.key = "kwargs"});
  if (keywords->kind == Kind::null) keywords->kind = Kind::object;
  for (const Axis& axis : axes_) {
    if (std::ranges::count(keywords->items, axis.name, &JsonValue::key) == 0)
      keywords->items.emplace_back(value_of(axis, combination)).key = axis.name;
  }
}

std::vector<std::string> Sweep::describe_unused_names(const JsonValue& job) const {
  std::set<std::string> braced;
  if (!axes_.empty()) collect_braced(job, braced);
  std::vector<std::string> unused;
  for (const Axis& axis : axes_) {
    if (braced.erase(axis.name) == 0) unused.push_back(axis.name);
  }
  for (std::string& name : unused) {
    name =
        fmt::format("no {{{0}}} uses the sweep's \"{0}\", so its values all give the same job{1}",
                    name, near_miss(name, braced));
  }
  return unused;
}

const Sweep::Axis* Sweep::placeholder_at(std::string_view text, std::size_t at) const {
  if (text[at] != '{' || (at > 0 && text[at - 1] == '$')) return nullptr;
  const std::string_view rest = text.substr(at + 1);
  const auto axis = std::ranges::find_if(axes_, [&](const Axis& candidate) {
    return rest.starts_with(candidate.name) && rest.substr(candidate.name.size()).starts_with('}');
  });
  return axis != axes_.end() ? &*axis : nullptr;
}

void Sweep::fill_value(JsonValue& value, std::uint64_t combination,
                       std::optional<ShellContext> shell) const {
  for (JsonValue& item : value.items) fill_value(item, combination, std::nullopt);
  if (value.kind != Kind::string || value.text.find('{') == std::string::npos) return;

  const std::string pattern = std::exchange(value.text, {});

  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const Axis* axis = placeholder_at(pattern, at);
    if (axis == nullptr) {
      value.text += pattern[at];
      if (shell) shell->pass(pattern[at]);
      continue;
    }
    const JsonValue filling = value_of(*axis, combination);
    value.text += shell ? blaming(value, [&] { return shell->quote(filling.text); }) : filling.text;
    if (value.text.size() > kMaxJobFileBytes) fail_at(value, "this is too long once filled in");
    if (!shell && pattern.size() == axis->name.size() + 2) {
      value.kind = filling.kind;
      value.items = filling.items;
    }
    at += axis->name.size() + 1;
  }
}

}  // namespace gpuherd
