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

// As {lr:.3} and {lr!r} have, but not a script's {lr: 3} or {lr:1,seed:2}.
bool has_unknown_format(const std::string& braced, const std::string& name) {
  const std::size_t comma = braced.find(',', name.size());
  return (braced.starts_with(name + ":") || braced.starts_with(name + "!")) &&
         braced.find(' ', name.size()) == std::string::npos &&
         (comma == std::string::npos || braced.find(':', comma) == std::string::npos);
}

// Whether `length` letters from `at` are a word of their own, in quotes or not.
bool is_whole_word(std::string_view text, std::size_t at, std::size_t length, bool in_shell,
                   std::string_view more_gaps = "") {
  std::string_view before = text.substr(0, at);
  std::string_view after = text.substr(at + length);
  if (in_shell && !before.empty() && after.starts_with(before.back()) &&
      (before.back() == '"' || before.back() == '\'')) {
    before.remove_suffix(1);
    after.remove_prefix(1);
  }
  const std::string gaps = std::string(in_shell ? " \t\n;&|()" : " \t\n").append(more_gaps);
  return (before.empty() || gaps.find(before.back()) != std::string_view::npos) &&
         (after.empty() || gaps.find(after.front()) != std::string_view::npos);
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
  for (const Column& column : columns_) check_use_of(column, use);
}

// A table is another file, in which a column is easily renamed.
void Sweep::check_names_against_table(const AxisUse& use) const {
  const std::vector<std::string>& columns = axes_[0]->names;
  for (const std::string& name : use.placeholders) {
    if (has(name) || name == "id" || name == "step" || !could_be_a_heading(name)) continue;
    const bool is_slip = !did_you_mean(name, columns).empty();
    // Lightning fills these into the names of its checkpoints.
    if ((name == "epoch" || name.starts_with("val_")) && !is_slip) continue;
    fail("the table has no column \"{}\"{}{}", name, suggest(name, columns),
         is_slip ? "" : fmt::format("; to keep such braces as they are, write {{ {} }}", name));
  }
  if (std::ranges::none_of(columns, [&](const std::string& name) { return use.takes(name); }))
    fail("the job uses no column of its table; write {{{}}} where that value belongs", columns[0]);
}

void Sweep::check_use_of(const Column& column, const AxisUse& use) {
  const std::string& name = column.name();
  const bool is_unused = !use.takes(name) && column.axis->source != Axis::Source::table;
  for (const std::string& braced : use.placeholders) {
    if (has(braced) || braced == "id" || braced == "step") continue;
    if (has_unknown_format(braced, name))
      fail(
          "{{{}}} has no format that is known; formats look like :03d, :.2f, :.3g, :>5, :name, "
          ":stem and :folder. To keep such braces as they are, put a space inside them",
          braced);
    if (is_unused && braced == "$" + name)
      fail("${{{0}}} is left to the shell, and no job would get its value; write {{{0}}}", name);
    if (is_unused && trim(braced) == name)
      fail("{{{}}} stays as it is, and no job would get its value; write {{{}}}", braced, name);
    if (is_identifier(braced) && (is_unused || is_one_slip_from(braced, name)))
      fail(
          "the sweep has no \"{0}\"; did you mean {{{1}}}? To keep such braces as they are, write "
          "{{ {0} }}",
          braced, name);
  }
  if (is_unused)
    warnings_.push_back(fmt::format(
        "no {{{0}}} uses the sweep's \"{0}\", so its values all give the same job", name));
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
    // An empty string may be meant as a suffix, but hardly as a folder.
    const bool is_part_of_path =
        is_whole_word(pattern, at, braced->size() + 2, setting.shell.has_value(), "/");
    if (filling.text.empty() && (filling.kind == Kind::null || is_part_of_path) &&
        !is_whole_word(pattern, at, braced->size() + 2, setting.shell.has_value()))
      fail_at(value,
              "{}: \"{}\" is empty, and would leave only the rest of its word; fill it in, or pass "
              "it as a word or a variable of its own",
              column.axis->place_of(column.row(combination)), column.name());
    value.text += blaming(value, [&] {
      const std::string text = placeholder.filled_with(filling.text);
      return setting.shell ? setting.shell->quote(text) : text;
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
