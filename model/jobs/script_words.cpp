#include "gpuherd/model/jobs/script_words.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

bool is_of_name(unsigned char letter) {
  return letter > 127 || std::isalnum(letter) != 0 || letter == '_';
}

bool is_of_word(char letter) {
  return is_of_name(letter) || letter == '.' || letter == '/' || letter == '-';
}

bool ends_with_any(std::string_view text, std::initializer_list<std::string_view> ends) {
  return std::ranges::any_of(ends, [&](std::string_view end) { return text.ends_with(end); });
}

// The length of the `{name}`, `%03d`, `$name` or `*` that the text begins with, or 0.
std::size_t length_of_gap(std::string_view text) {
  constexpr std::size_t kLongest = 80;
  text = text.substr(0, kLongest);
  if (text.starts_with('{') || text.starts_with("${")) {
    const std::size_t end = text.find_first_of("}\n");
    return end != std::string_view::npos && text[end] == '}' ? end + 1 : 0;
  }
  if (text.starts_with('%')) {
    const std::size_t end = text.find_first_not_of("0123456789.", 1);
    return end != std::string_view::npos && is_among(text.substr(end, 1), {"s", "d", "i", "f", "g"})
               ? end + 1
               : 0;
  }
  if (text.starts_with('$'))
    return std::find_if_not(text.begin() + 1, text.end(), is_of_name) - text.begin();
  return text.starts_with('*') ? 1 : 0;
}

enum class Gaps : bool { end_words, become_stars };

// `take` gets each run of the letters that paths and names have, and the text on both its sides.
template <class Take>
void for_each_word(std::string_view source, Gaps gaps, const Take& take) {
  for (std::size_t start = 0, end = 0; start < source.size(); start = ++end) {
    std::string word;
    while (end < source.size()) {
      const std::size_t gap = gaps == Gaps::become_stars ? length_of_gap(source.substr(end)) : 0;
      if (gap == 0 && !is_of_word(source[end])) break;
      if (is_among(source.substr(end, gap), {"$USER", "${USER}"}))
        word += environment_variable("USER").value_or("");
      word += gap > 0 ? '*' : source[end];
      end += std::max<std::size_t>(gap, 1);
    }
    if (!word.empty()) take(source.substr(0, start), std::move(word), source.substr(end));
  }
}

void add_module(std::string name, ScriptWords& found) {
  std::ranges::replace(name, '.', '/');
  found.modules.insert(std::move(name));
}

// As in Hydra's `_target_: models.net.Net`, where any start of it may be a module.
void add_dotted_name(const std::string& word, ScriptWords& found) {
  if (!has_ending(word) || word.find_first_of("/-") != std::string::npos) return;
  for (std::size_t dot = 0; (dot = word.find('.', dot + 1)) != std::string::npos;)
    add_module(word.substr(0, dot), found);
  add_module(word, found);
}

void add_pattern(const std::string& word, ScriptWords& found) {
  const std::size_t star = word.find('*');
  if (star == std::string::npos || std::ranges::none_of(word, is_of_name) || word == "/tmp/*")
    return;
  // Most are messages, such as "{seconds}s".
  if (std::ranges::count_if(word, is_of_name) < 3 && word.find('/') == std::string::npos &&
      !has_ending(word))
    return;
  found.patterns.insert(word);
  if (const std::size_t slash = word.rfind('/', star); slash != std::string::npos && slash > 1)
    found.folders.insert(word.substr(0, slash));
}

// The name may be put together, as in "models.{name}", or come from anywhere. Then it may be any
// module of that package, or any beside the script.
void add_modules_loaded_by_name(std::string_view source, ScriptWords& found) {
  constexpr std::string_view kCall = "import_module(";
  for (std::size_t at = 0; (at = source.find(kCall, at)) != std::string_view::npos;) {
    std::string_view rest = trim(source.substr(at += kCall.size()));
    if (rest.starts_with("f\"") || rest.starts_with("f'")) rest.remove_prefix(1);
    std::string name;
    if (rest.starts_with('"') || rest.starts_with('\''))
      name.assign(rest.begin() + 1, std::find_if_not(rest.begin() + 1, rest.end(), is_of_word));
    const std::string_view end = rest.substr(std::min(name.size() + 1, rest.size()), 2);
    if (name.empty() || name.starts_with('.')) {
      found.modules.insert("./*");
    } else {
      add_module(is_among(end, {"\")", "')"}) ? name : name.substr(0, name.rfind('.') + 1) + "*",
                 found);
    }
  }
}

// After a `cd` it is not known where they are.
void add_files_appended_to(std::string_view source, ScriptWords& found) {
  if (source.find(">>") == std::string_view::npos && source.find("tee") == std::string_view::npos)
    return;
  const ShellText script(source);
  for (const ShellText::Command& command : script.commands()) {
    if (is_among(command.program(), {"cd", "pushd"})) return;
    bool is_target = false;
    for (std::string word : command.words) {
      const std::size_t arrows = word.find(">>");
      const bool has_arrows = arrows < word.find_first_of("'\"(");
      if (has_arrows) word.erase(0, arrows + 2);
      word = unquoted(word);
      if ((is_target || has_arrows) && !word.empty() && std::ranges::all_of(word, is_of_word))
        found.added_to.insert(word);
      is_target = (has_arrows && word.empty()) || (word == "-a" && command.program() == "tee");
    }
  }
}

bool begins_command(std::string_view before) {
  const std::size_t last = before.find_last_not_of(" \t");
  return last == std::string_view::npos ||
         ends_with_any(before.substr(0, last + 1),
                       {"\n", ";", "&", "|", "(", "then", "do", "srun", "time"});
}

}  // namespace

bool is_shell_script(std::string_view path) {
  return ends_with_any(path, {".sh", ".bash", ".zsh", ".sbatch", ".slurm", "Makefile", ".mk"});
}

bool is_settings_file(std::string_view path) {
  return ends_with_any(path, {".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin"});
}

bool is_folder_of_settings(std::string_view path) {
  return is_among(file_name_of(path), {"conf", "config", "configs", "cfg"});
}

bool has_ending(std::string_view path) {
  const std::string ending = std::filesystem::path(path).extension();
  return ending.size() > 1 && std::isalpha(static_cast<unsigned char>(ending[1])) != 0;
}

ScriptWords words_in_shell(std::string_view source) {
  ScriptWords found;
  for_each_word(source, Gaps::end_words,
                [&](std::string_view before, std::string word, auto after) {
                  const bool is_whole =
                      !before.ends_with('$') && !before.ends_with('}') && length_of_gap(after) == 0;
                  if (before.ends_with('$'))
                    found.words.insert(word.substr(0, word.find_first_of("./-")));
                  if (word == "make" && begins_command(before)) found.words.insert("Makefile");
                  if (before.ends_with('"') || before.ends_with('\'')) before.remove_suffix(1);
                  if (before.ends_with(" -m ")) add_module(word, found);
                  if (is_whole && ends_with_any(before, {"mkdir ", "mkdir -p "}))
                    found.folders.insert(word);
                  // As in ${1:-data}.
                  if (before.ends_with(':') && word.starts_with('-')) word.erase(0, 1);
                  if (is_whole && before.ends_with("sqlite:") && word.starts_with("///"))
                    found.added_to.insert(word.substr(3));
                  add_dotted_name(word, found);
                  // A pattern says better what is meant of /scratch/$USER.
                  if (!word.starts_with('/') || length_of_gap(after) == 0)
                    found.words.insert(std::move(word));
                });
  add_files_appended_to(source, found);
  for_each_word(
      source, Gaps::become_stars,
      [&](auto /*before*/, const std::string& word, auto /*after*/) { add_pattern(word, found); });
  return found;
}

ScriptWords words_in_python(std::string_view source) {
  ScriptWords found;
  const auto take = [&](std::string_view before, std::string word, std::string_view after) {
    const bool is_url = before.ends_with("sqlite:") && word.starts_with("///");
    if (is_url && word.find('*') == std::string::npos) found.added_to.insert(word.substr(3));
    if (!ends_with_any(before, {"\"", "'"}) || !after.starts_with(before.back())) return;
    before.remove_suffix(1);
    if (word.find('*') != std::string::npos) return add_pattern(word, found);
    // As in `name + ".csv"`.
    if (before.ends_with("+ ") || before.ends_with('+')) add_pattern("*" + word, found);
    if (ends_with_any(before, {"makedirs(", "mkdir(", "Path(", "join("}) && !has_ending(word))
      found.folders.insert(word);
    const std::string_view rest = after.substr(1, after.find_first_of(")\n"));
    const auto has_mode = [&](const char* mode) { return rest.find(mode) != std::string::npos; };
    if (before.ends_with("sqlite3.connect(") ||
        (ends_with_any(before, {"open(", "to_csv("}) &&
         std::ranges::any_of(std::array{"\"a\"", "'a'", "\"a+\"", "'a+'"}, has_mode)))
      found.added_to.insert(word);

    add_dotted_name(word, found);
    found.words.insert(std::move(word));
  };
  // Twice, since a dictionary with literals in it looks like a gap.
  for_each_word(source, Gaps::end_words, take);
  for_each_word(source, Gaps::become_stars, take);
  add_modules_loaded_by_name(source, found);
  if (source.find("load_dotenv") != std::string_view::npos) found.words.insert(".env");
  if (source.find("chdir") != std::string_view::npos) found.added_to.clear();
  return found;
}

}  // namespace gpuherd
