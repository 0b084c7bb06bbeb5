#include "gpuherd/jobfile/sweep.hpp"

#include <algorithm>
#include <span>

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/placeholders.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

// Follows a list of words, to tell which one is the script of a shell's -c.
class ScriptFinder {
 public:
  [[nodiscard]] bool expects_script() const { return has_c_ && option_values_ == 0; }

  void pass(const std::string& word) {
    if (option_values_ > 0) {
      --option_values_;
    } else if (in_options_ && word.starts_with("--")) {
      option_values_ = word == "--rcfile" || word == "--init-file" ? 1 : 0;
    } else if (in_options_ && (word.starts_with('-') || word.starts_with('+'))) {
      has_c_ = has_c_ || word.find('c') != std::string::npos;
      option_values_ = std::ranges::count(word, 'o') + std::ranges::count(word, 'O');
    } else {
      has_c_ = false;
      in_options_ = !word.empty() && !word.ends_with('/') && is_bourne_shell(word);
    }
  }

 private:
  bool in_options_ = false;
  bool has_c_ = false;
  std::ptrdiff_t option_values_ = 0;
};

bool could_be_a_heading(std::string name) {
  if (trim(name) != name || name.find("..") != std::string::npos || name.find_first_of(".-") == 0)
    return false;
  std::ranges::replace_if(
      name, [](char letter) { return letter == ' ' || letter == '-' || letter == '.'; }, '_');
  return is_identifier(name);
}

// As {lr:.3} and {lr!r} have, but not a script's {lr: 3}.
bool has_unknown_format(const std::string& braced, const std::string& name) {
  return (braced.starts_with(name + ":") || braced.starts_with(name + "!")) &&
         braced.find(' ', name.size()) == std::string::npos;
}

std::string near_miss(const std::string& name, const std::set<std::string>& placeholders) {
  if (placeholders.contains("$" + name)) return fmt::format("; ${{{}}} is left to the shell", name);
  for (const std::string& other : placeholders) {
    if (other.starts_with(name + ":") || suggest(trim(other), {name}).ends_with('?'))
      return fmt::format("; did you mean {{{}}} where it says {{{}}}?", name, other);
  }
  return "";
}

}  // namespace

Sweep::Sweep(Axes axes, const AxisUse& use) : axes_(std::move(axes)) {
  for (const auto& axis : axes_) {
    if (axis->size > kMaxJobsPerFile / size_)
      fail("this sweep has more than the limit of {} jobs", with_commas(kMaxJobsPerFile));
    size_ *= axis->size;
  }
  for (std::uint64_t stride = size_; const auto& axis : axes_) {
    stride /= axis->size;
    for (std::size_t position = 0; const std::string& name : axis->names) {
      if (!positions_.emplace(name, columns_.size()).second)
        fail("\"{}\" gets its values from two places; give one of them another name", name);
      columns_.push_back(
          {axis.get(), position++, stride, axis->source != Axis::Source::table || use.takes(name)});
    }
    warnings_.insert(warnings_.end(), axis->warnings.begin(), axis->warnings.end());
  }
  if (!axes_.empty() && axes_[0]->source == Axis::Source::table) check_names_against_table(use);
  warn_of_unused_names(use);
}

// A table is another file, in which a column is easily renamed.
void Sweep::check_names_against_table(const AxisUse& use) {
  const std::vector<std::string>& columns = axes_[0]->names;
  for (const std::string& name : use.placeholders) {
    if (has(name) || name == "id" || name == "step" || !could_be_a_heading(name)) continue;
    const std::string hint = suggest(name, columns);
    // Scripts have such words in braces too.
    if (!is_identifier(name) && !hint.ends_with('?')) {
      warnings_.push_back(
          fmt::format("the table has no column \"{0}\", so {{{0}}} stays as it is", name));
      continue;
    }
    fail("the table has no column \"{}\"{}{}", name, hint,
         hint.ends_with('?')
             ? ""
             : fmt::format("; to keep such braces as they are, write {{ {} }}", name));
  }
  if (std::ranges::none_of(columns, [&](const std::string& name) { return use.takes(name); }))
    fail("the job uses no column of its table; write {{{}}} where that value belongs", columns[0]);
}

void Sweep::warn_of_unused_names(const AxisUse& use) {
  std::set<std::string> unknown = use.placeholders;
  std::erase_if(unknown, [&](const std::string& name) { return has(name); });
  for (const Column& column : columns_) {
    const auto odd = std::ranges::find_if(unknown, [&](const std::string& braced) {
      return has_unknown_format(braced, column.name());
    });
    if (odd != unknown.end() && use.takes(column.name()))
      warnings_.push_back(
          fmt::format("{{{}}} stays as it is; formats look like :03d, :.2f, :.3g, :>5, :name, "
                      ":stem and :folder",
                      *odd));
    if (use.takes(column.name()) || column.axis->source == Axis::Source::table) continue;
    warnings_.push_back(
        fmt::format("no {{{0}}} uses the sweep's \"{0}\", so its values all give the same job{1}",
                    column.name(), near_miss(column.name(), unknown)));
  }
}

std::string Sweep::label(std::uint64_t combination) const {
  std::vector<std::string> parts;
  for (const Column& column : columns_) {
    if (column.is_in_label) parts.push_back(column.name() + "=" + column.value(combination).text);
  }
  return join(parts, ",");
}

std::vector<Parameter> Sweep::parameters(std::uint64_t combination) const {
  std::vector<Parameter> parameters;
  parameters.reserve(columns_.size());
  for (const Column& column : columns_) {
    JsonValue value = column.value(combination);
    parameters.push_back({column.name(), std::move(value.text), value.kind != Kind::string});
  }
  return parameters;
}

JsonValue Sweep::fill(const JsonValue& job, std::uint64_t combination) const {
  JsonValue filled = job;
  if (axes_.empty()) return filled;
  const JsonValue* shell = find_member(job, "shell");
  for (JsonValue& member : filled.items) {
    if (member.key == "command" && member.kind == Kind::list) {
      fill_words(member, combination);
    } else if (member.key == "command") {
      fill_value(member, combination,
                 {ShellContext(shell == nullptr || is_bourne_shell(shell->text))});
    } else if (member.key == "on_end") {
      fill_value(member, combination, {.shell = ShellContext()});
    } else {
      fill_value(member, combination,
                 {.takes_null = member.kind == Kind::string || member.key == "kwargs"});
    }
  }
  return filled;
}

void Sweep::fill_words(JsonValue& command, std::uint64_t combination) const {
  ScriptFinder finder;
  for (JsonValue& word : command.items) {
    fill_value(word, combination,
               {finder.expects_script() ? std::optional(ShellContext()) : std::nullopt, true});
    finder.pass(word.text);
  }
}

void Sweep::pass_as_keywords(JsonValue& job, std::uint64_t combination) const {
  auto keywords = std::ranges::find(job.items, "kwargs", &JsonValue::key);
  if (keywords == job.items.end()) keywords = job.items.insert(keywords, {.key = "kwargs"});
  if (keywords->kind == Kind::null) keywords->kind = Kind::object;
  const std::size_t own = keywords->items.size();
  for (const Column& column : columns_) {
    JsonValue value = column.axis->argument(column.row(combination), column.position);
    if (value.kind == Kind::null && value.text.empty()) continue;
    if (std::ranges::count(std::span(keywords->items).first(own), column.name(), &JsonValue::key) ==
        0)
      keywords->items.emplace_back(std::move(value)).key = column.name();
  }
}

void Sweep::fill_value(JsonValue& value, std::uint64_t combination, Setting setting) const {
  for (JsonValue& item : value.items)
    fill_value(item, combination, {.takes_null = setting.takes_null});
  if (value.kind != Kind::string || value.text.find('{') == std::string::npos) return;

  const std::string pattern = std::exchange(value.text, {});
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const std::optional<std::string_view> braced = braced_at(pattern, at);
    const Placeholder placeholder = !braced || positions_.contains(*braced)
                                        ? Placeholder{braced.value_or("")}
                                        : Placeholder::of(*braced);
    const auto position = braced ? positions_.find(placeholder.name) : positions_.end();
    if (position == positions_.end()) {
      value.text += pattern[at];
      if (setting.shell) setting.shell->pass(pattern[at]);
      continue;
    }
    const Column& column = columns_[position->second];
    const JsonValue filling = column.value(combination);
    // Since the first release, the values of a job file's "sweep" go into a list as they are.
    const bool is_quoted =
        setting.shell && (!setting.is_in_list || column.axis->source != Axis::Source::sweep_key);
    value.text += blaming(value, [&] {
      const std::string text = placeholder.filled_with(filling.text);
      return is_quoted ? setting.shell->quote(text) : text;
    });
    if (value.text.size() > kMaxJobFileBytes) fail_at(value, "this is too long once filled in");

    const bool stands_alone = !setting.shell && pattern.size() == placeholder.name.size() + 2;
    const bool is_word = setting.is_in_list || (filling.text.empty() && !setting.takes_null);
    if (stands_alone && !is_word) {
      value.kind = filling.kind;
      value.items = filling.items;
    }
    at += braced->size() + 1;
  }
}

}  // namespace gpuherd
