#include "gpuherd/cluster/input_stamps.hpp"

#include <sys/stat.h>

#include <array>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// A smaller file goes by its contents, so that a checkout or a copy does not count as a change.
constexpr std::uint64_t kMostBytesRead = kMiB;
constexpr std::size_t kMostFiles = 64;
constexpr std::size_t kMostDigests = 4096;
constexpr std::size_t kShell = 0;

std::vector<std::string> words_of(const CommandWork& command) {
  if (command.call) return {command.call->source(), PythonCall{command.call->init}.source()};
  std::vector<std::string> words;
  for (const std::string& argument : command.words()) {
    words.push_back(argument);
    // A word may be a script for a shell, or an option with its value.
    std::string spaced = argument;
    std::ranges::replace_if(
        spaced,
        [](char letter) {
          return std::string_view("\t\n;|&()<='\"").find(letter) != std::string_view::npos;
        },
        ' ');
    bool is_written = false;
    for (const std::string& part :
         spaced.find(' ') != std::string::npos ? split(spaced, ' ') : std::vector<std::string>()) {
      if (part.empty()) continue;
      if (!is_written) words.push_back(part);
      is_written = part.ends_with('>');
    }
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

bool is_script(std::string_view path) {
  constexpr std::array kEndings{".py", ".sh", ".bash", ".R", ".jl", ".pl"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return path.ends_with(ending); });
}

}  // namespace

std::string InputStamps::stamp_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  const std::string version =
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
    if (position == kShell || is_script(paths.at(position)) ||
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
