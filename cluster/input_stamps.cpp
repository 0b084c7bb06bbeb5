#include "gpuherd/cluster/input_stamps.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// A smaller file goes by its contents, so that a checkout or a copy does not count as a change.
constexpr std::uint64_t kMostBytesRead = kMiB;
constexpr std::size_t kMostFiles = 64;
constexpr std::size_t kMostDigests = 4096;
constexpr std::size_t kShell = 0;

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

// Those that may be paths, from the command's folder.
std::vector<std::string> words_of(const CommandWork& command) {
  if (command.call) return {command.call->source(), PythonCall{command.call->init}.source()};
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

// The first entry stands for the shell.
std::vector<std::string> paths_named_by(const JobSpec& spec) {
  std::vector<std::string> paths(1);
  if (const auto* command = std::get_if<CommandWork>(&spec.work)) {
    for (const std::string& word : words_of(*command)) {
      if (!word.empty() && !word.starts_with('-') && paths.size() <= kMostFiles)
        paths.push_back(path_under(command->folder, word));
    }
    return paths;
  }
  for (const Argument& argument : std::get<KernelWork>(spec.work).arguments) {
    const auto* file = std::get_if<FileArray>(&argument);
    if (file != nullptr && !file->read_from().empty()) paths.push_back(file->read_from());
  }
  return paths;
}

// Any other file that has changed while its job ran is taken for an output.
bool is_surely_input(const std::string& path) {
  constexpr std::array kEndings{".py",  ".sh",   ".bash", ".R",   ".jl",   ".pl", ".yaml",
                                ".yml", ".toml", ".ini",  ".cfg", ".conf", ".gin"};
  return access(path.c_str(), X_OK) == 0 ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return path.ends_with(ending); });
}

}  // namespace

std::string InputStamps::stamp_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  std::string version =
      fmt::format("{}.{}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  if (std::cmp_greater(status.st_size, kMostBytesRead)) return version;
  if (digests_.size() == kMostDigests) digests_.clear();
  auto& [known_version, contents] = digests_[path];
  try {
    if (known_version != version) contents = digest(read_file(path, kMostBytesRead));
  } catch (const Error&) {
    contents = version;
  }
  known_version = version;
  return contents;
}

InputStamps::Stamps InputStamps::stamps_of(const JobSpec& spec) {
  const auto* command = std::get_if<CommandWork>(&spec.work);
  Stamps stamps{{kShell, command != nullptr && command->shell && !command->shell->empty()
                             ? digest(*command->shell)
                             : "usual"}};
  const std::vector<std::string> paths = paths_named_by(spec);
  for (std::size_t position = kShell + 1; position < paths.size(); ++position) {
    if (std::string stamp = stamp_of(paths[position]); !stamp.empty())
      stamps[position] = std::move(stamp);
  }
  return stamps;
}

void InputStamps::on_start(JobId job, const JobSpec& spec) {
  at_start_[job] = stamps_of(spec);
}

std::string InputStamps::take(JobId job, const JobSpec& spec) {
  const auto before = at_start_.extract(job);
  if (!before) return "";
  const std::vector<std::string> paths = paths_named_by(spec);
  std::vector<std::string> entries;
  for (const auto& [position, stamp] : before.mapped()) {
    if (position == kShell || is_surely_input(paths.at(position)) ||
        stamp_of(paths.at(position)) == stamp)
      entries.push_back(fmt::format("{}:{}", position, stamp));
  }
  return join(entries, ",");
}

bool InputStamps::have_changed(const JobSpec& spec, const std::string& recorded) {
  if (recorded.empty()) return false;
  const Stamps now = stamps_of(spec);
  return std::ranges::any_of(split(recorded, ','), [&](const std::string& entry) {
    const std::size_t colon = entry.find(':');
    // An input that has been cleared away does not make the output wrong.
    const auto stamp = now.find(parse_digits(entry.substr(0, colon)).value_or(SIZE_MAX));
    return stamp != now.end() && stamp->second != entry.substr(colon + 1);
  });
}

}  // namespace gpuherd
