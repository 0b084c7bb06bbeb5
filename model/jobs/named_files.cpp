#include "gpuherd/model/jobs/named_files.hpp"

#include <unistd.h>

#include <array>
#include <climits>
#include <filesystem>

#include "gpuherd/common/json/document.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/script_words.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kMostFiles = 64;

// Roughly as a shell would split it, and an option from its value. What follows `>` goes into
// `targets`.
void add_parts_of(const std::string& text, std::vector<std::string>& words,
                  std::vector<std::string>& targets) {
  constexpr std::string_view kSeparators = " \t\n;|&()<>=";
  std::string part;
  char quote = 0;
  bool is_written = false;
  for (const char letter : text + ' ') {
    if (letter == quote || (quote == 0 && (letter == '\'' || letter == '"'))) {
      quote = quote == 0 ? letter : '\0';
    } else if (quote != 0 || kSeparators.find(letter) == std::string_view::npos) {
      part += letter;
    } else {
      if (!part.empty() && part != text) (is_written ? targets : words).push_back(part);
      is_written = letter == '>' || (is_written && part.empty());
      part.clear();
    }
  }
}

void add_texts_in(const JsonValue& value, std::vector<std::string>& words) {
  if (value.kind == JsonValue::Kind::string) words.push_back(value.text);
  for (const JsonValue& item : value.items) add_texts_in(item, words);
}

std::vector<std::string> words_of(const PythonCall& call) {
  std::vector<std::string> words;
  for (std::string source : {call.source(), PythonCall{call.init}.source()}) {
    if (!source.empty() && !source.ends_with(".py") && source.find('/') == std::string::npos) {
      std::ranges::replace(source, '.', '/');
      source += ".py";
    }
    words.push_back(std::move(source));
  }
  if (call.kwargs.size() < kMiB)
    add_texts_in(JsonDocument("kwargs", call.kwargs, JsonDocument::NonFinite::allowed).root(),
                 words);
  return words;
}

// Those that may be paths, from the command's folder.
std::vector<std::string> words_of(const CommandWork& command) {
  if (command.call) return words_of(*command.call);
  std::vector<std::string> words;
  std::vector<std::string> targets;
  for (const std::string& argument : command.words()) {
    words.push_back(argument);
    add_parts_of(argument, words, targets);
  }

  words.insert(words.end(), targets.begin(), targets.end());
  std::string folder = ".";
  std::string before;
  for (std::string& word : words) {
    const std::string typed = word;
    if (word.starts_with("$PWD/")) word.erase(0, word.find('/') + 1);
    if (word.starts_with("~/") || word.starts_with("$HOME/"))
      word.replace(0, word.find('/'), environment_variable("HOME").value_or(""));
    if (before == "-m") {
      std::ranges::replace(word, '.', '/');
      word += ".py";
    }
    if (!word.starts_with('-')) word = path_under(folder, word);
    if (before == "cd") folder = word;
    before = typed;
  }
  return words;
}

std::vector<std::string> with_lists_and_variables(std::vector<std::string> words,
                                                  const CommandWork& command) {
  if (std::ranges::count(words, "./make") > 0) words.emplace_back("Makefile");
  for (const std::string& entry : command.variables.entries)
    words.push_back(entry.substr(entry.find('=') + 1));
  for (std::size_t at = 0, count = std::min(words.size(), kMostFiles); at < count; ++at) {
    if (words[at].find(',') != std::string::npos)
      std::ranges::move(split(words[at], ','), std::back_inserter(words));
  }
  return words;
}

// Programs write JSON too, also as best_params.json, so only its whole name or its folder's can
// tell.
bool is_json_of_settings(const std::string& path) {
  return is_among(file_name_of(path), {"config.json", "params.json", "settings.json"}) ||
         (path.ends_with(".json") && is_folder_of_settings(parent_of(path)));
}

}  // namespace

std::set<std::string> files_overwritten_by(const CommandWork& command) {
  std::set<std::string> paths;
  for (const std::string& argument : command.arguments) {
    std::vector<std::string> words;
    std::vector<std::string> targets;
    if (argument.find(">>") == std::string::npos) add_parts_of(argument, words, targets);
    for (const std::string& target : targets) paths.insert(path_under(command.folder, target));
  }
  return paths;
}

NamedFiles files_named_by(const JobSpec& job) {
  NamedFiles files{.shell = "usual"};
  if (const auto* command = std::get_if<CommandWork>(&job.work)) {
    if (command->shell && !command->shell->empty()) files.shell = digest(*command->shell);
    files.folder = command->folder;
    for (const std::string& word : with_lists_and_variables(words_of(*command), *command)) {
      if (!word.empty() && !word.starts_with('-') && word.size() < PATH_MAX &&
          files.paths.size() < kMostFiles)
        files.paths.push_back(path_under(command->folder, word));
    }
    return files;
  }
  for (const Argument& argument : std::get<KernelWork>(job.work).arguments) {
    const auto* file = std::get_if<FileArray>(&argument);
    if (file != nullptr && !file->read_from().empty()) files.paths.push_back(file->read_from());
  }
  return files;
}

bool is_surely_input(const std::string& path) {
  constexpr std::array kEndings{".py", ".R", ".jl", ".pl"};
  return (access(path.c_str(), X_OK) == 0 && !file_exists(path + "/.")) || is_shell_script(path) ||
         is_settings_file(path) || is_json_of_settings(path) ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return path.ends_with(ending); });
}

bool may_be_edited(const std::string& path) {
  return !is_among(std::filesystem::path(path).extension().string(),
                   {".bin", ".ckpt", ".db", ".h5", ".joblib", ".log", ".npy", ".npz", ".pickle",
                    ".pkl", ".pt", ".pth", ".safetensors", ".sqlite", ".sqlite3", ".tar"});
}

std::set<std::string> named_by_several(const std::vector<JobSpec>& jobs) {
  std::set<std::string> once;
  std::set<std::string> several;
  for (const JobSpec& job : jobs) {
    const std::vector<std::string> paths = files_named_by(job).paths;
    for (const std::string& path : std::set(paths.begin(), paths.end())) {
      if (!once.insert(path).second) several.insert(path);
    }
  }
  return several;
}

}  // namespace gpuherd
