#include "gpuherd/model/jobs/input_stamps.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <filesystem>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/json/document.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/python_imports.hpp"

namespace gpuherd {
namespace {

// A smaller file goes by its contents, so that a checkout or a copy does not count as a change.
constexpr std::uint64_t kMostBytesRead = kMiB;
constexpr std::size_t kMostFiles = 64;
constexpr std::size_t kMostDigests = 4096;
constexpr std::size_t kMostModulePaths = 20'000;
// Stamps go by these numbers. A file has its position, counted from 1.
constexpr std::size_t kShell = 0;
constexpr std::size_t kImportsOfFile = 1000;
constexpr std::string_view kMade = "made";

// Roughly as a shell would split it, and an option from its value. It leaves out what follows `>`.
void add_parts_of(const std::string& text, std::vector<std::string>& words) {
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
      if (!part.empty() && !is_written && part != text) words.push_back(part);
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
  if (call.kwargs.size() < kMostBytesRead)
    add_texts_in(JsonDocument("kwargs", call.kwargs, JsonDocument::NonFinite::allowed).root(),
                 words);
  return words;
}

// Those that may be paths, from the command's folder.
std::vector<std::string> words_of(const CommandWork& command) {
  if (command.call) return words_of(*command.call);
  std::vector<std::string> words;
  for (const std::string& argument : command.words()) {
    words.push_back(argument);
    add_parts_of(argument, words);
  }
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

// Any other file that has changed while its job ran is taken for an output.
bool is_surely_input(const std::string& path) {
  constexpr std::array kEndings{".py",  ".sh",   ".bash", ".R",   ".jl",   ".pl", ".yaml",
                                ".yml", ".toml", ".ini",  ".cfg", ".conf", ".gin"};
  return access(path.c_str(), X_OK) == 0 ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return path.ends_with(ending); });
}

}  // namespace

NamedFiles files_named_by(const JobSpec& job) {
  NamedFiles files{.shell = "usual"};
  if (const auto* command = std::get_if<CommandWork>(&job.work)) {
    if (command->shell && !command->shell->empty()) files.shell = digest(*command->shell);
    files.folder = command->folder;
    for (const std::string& word : words_of(*command)) {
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

const InputStamps::Contents* InputStamps::contents_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return nullptr;
  const std::string time =
      fmt::format("{}.{}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  if (contents_.size() == kMostDigests) contents_.clear();
  Contents& contents = contents_[path];
  if (contents.version == time) return &contents;
  contents = {.version = time, .digest = time};
  if (std::cmp_greater(status.st_size, kMostBytesRead)) return &contents;
  try {
    const std::string text = read_file(path, kMostBytesRead);
    contents.digest = digest(text);
    if (path.ends_with(".py")) contents.imports = imports_in(text);
  } catch (const Error&) {
    return &contents;
  }
  return &contents;
}

std::string InputStamps::stamp_of(const std::string& path) {
  const Contents* contents = contents_of(path);
  return contents != nullptr ? contents->digest : "";
}

std::string InputStamps::stamp_of_imports(const std::string& script, const std::string& folder) {
  const auto began = std::chrono::steady_clock::now();
  if (imported_.size() == kMostDigests) imported_.clear();
  Imported& known = imported_[{script, folder}];
  if (began < known.valid_until) return known.stamp;

  std::set<std::string> seen{script};
  std::string digests;
  for (std::vector open{script}; !open.empty() && seen.size() < kMostModulePaths;) {
    const std::string path = std::move(open.back());
    open.pop_back();
    const Contents* contents = contents_of(path);
    if (contents == nullptr) continue;
    if (path != script) digests += contents->digest;
    for (const std::string& module : contents->imports) {
      for (const std::string& base :
           module.starts_with('.') ? std::vector{parent_of(path)}
                                   : std::vector{parent_of(script), folder, folder + "/src"}) {
        for (const char* ending : {".py", "/__init__.py"}) {
          std::string candidate =
              std::filesystem::path(path_under(base, module + ending)).lexically_normal();
          if (seen.insert(candidate).second) open.push_back(std::move(candidate));
        }
      }
    }
  }
  // Calls may come every few microseconds. A stamp that is too old can only have a job run again.
  const auto now = std::chrono::steady_clock::now();
  known = {now + (20 * (now - began)), digest(digests).substr(0, 16)};
  return known.stamp;
}

InputStamps::Stamps InputStamps::at_start(const NamedFiles& files) {
  Stamps stamps{{kShell, files.shell}};
  for (std::size_t position = 1; position <= files.paths.size(); ++position) {
    const std::string& path = files.paths[position - 1];
    std::string stamp = stamp_of(path);
    if (stamp.empty()) continue;
    stamps[position] = std::move(stamp);
    if (path.ends_with(".py"))
      stamps[kImportsOfFile + position] = stamp_of_imports(path, files.folder);
  }
  return stamps;
}

std::string InputStamps::at_end(const NamedFiles& files, const Stamps& at_start) {
  std::vector<std::string> entries;
  for (const auto& [number, stamp] : at_start) {
    if (number == kShell || number > kImportsOfFile)
      entries.push_back(fmt::format("{}:{}", number, stamp));
  }
  for (std::size_t position = 1; position <= files.paths.size(); ++position) {
    const std::string& path = files.paths[position - 1];
    const auto before = at_start.find(position);
    if (before != at_start.end() && (is_surely_input(path) || stamp_of(path) == before->second)) {
      entries.push_back(fmt::format("{}:{}", position, before->second));
    } else if (std::error_code absent; std::filesystem::is_regular_file(path, absent)) {
      entries.push_back(fmt::format("{}:{}", position, kMade));
    }
  }
  return join(entries, ",");
}

bool InputStamps::have_changed(const NamedFiles& files, const std::string& stored) {
  if (stored.empty()) return false;
  const Stamps now = at_start(files);
  return std::ranges::any_of(split(stored, ','), [&](const std::string& entry) {
    const std::size_t colon = entry.find(':');
    const std::string before = entry.substr(colon + 1);
    const auto stamp = now.find(parse_digits(entry.substr(0, colon)).value_or(SIZE_MAX));
    // An input that has been cleared away does not make the output wrong.
    return before == kMade ? stamp == now.end() : stamp != now.end() && stamp->second != before;
  });
}

}  // namespace gpuherd
