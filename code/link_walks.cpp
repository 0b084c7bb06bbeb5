#include "gpuherd/code/link_walks.hpp"

#include <algorithm>
#include <filesystem>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"

namespace gpuherd {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

bool has_any(const Words& call, std::initializer_list<std::string_view> options) {
  return std::ranges::any_of(call,
                             [&](const std::string& word) { return is_among(word, options); });
}

// The paths below which it follows no link.
Words walked_by_find(const Words& call) {
  if (has_any(call, {"-L", "-follow"})) return {};
  const bool follows_starts = has_any(call, {"-H"});
  Words paths;
  for (std::size_t at = follows_starts ? 2 : 1; at < call.size() && !call[at].starts_with('-');
       ++at)
    paths.push_back(follows_starts || call[at].ends_with('/') ? call[at] + "/." : call[at]);
  return paths.empty() ? Words{"."} : paths;
}

Words walked_by_tar(const Words& call) {
  std::string letters;
  Words paths;
  for (std::size_t at = 1; at < call.size(); ++at) {
    if (call[at].starts_with("--directory") || call[at] == "--dereference") return {};
    if (call[at].starts_with("--") || call[at - 1] == "--exclude") continue;
    if (at == 1 || call[at].starts_with('-')) {
      letters += call[at];
    } else {
      paths.push_back(call[at] == "./" ? "." : call[at]);
    }
  }
  const auto has = [&](char letter) { return letters.find(letter) != std::string::npos; };
  const bool creates = has('c') || has_any(call, {"--create"});
  return creates && !has('h') && !has('C') ? paths : Words();
}

bool is_linked(const fs::path& path, const std::string& root, const SourceFiles& sources) {
  std::error_code no_file;
  const fs::path own = path.lexically_relative(root);
  const bool is_beside_project = own.string().starts_with("../") && own.filename() != ".." &&
                                 root.starts_with(path.parent_path().string() + "/");
  const bool is_beside_code =
      sources.folders.contains(own.parent_path()) && !sources.folders.contains(own);
  return (is_beside_project || is_beside_code) && !own.filename().string().starts_with('.') &&
         own.filename() != "__pycache__" && fs::is_directory(fs::symlink_status(path, no_file));
}

// The folder of data that a walk from there would pass over. Empty if there is none.
std::string data_missed_from(const std::string& start, bool descends, const std::string& root,
                             const SourceFiles& sources) {
  std::string path = fs::path(start).lexically_normal();
  if (path.ends_with('/')) path.pop_back();
  if (!start.ends_with("/.") && is_linked(path, root, sources)) return path;
  if (!descends) return "";
  for (const std::string& own : sources.folders) {
    const std::string folder = own.empty() ? root : path_under(root, own);
    if (!(folder + "/").starts_with(path + "/")) continue;
    for (const std::string& name : list_folder(folder)) {
      if (is_linked(path_under(folder, name), root, sources)) return path_under(folder, name);
    }
  }
  return "";
}

struct Walk {
  std::string folder;
  Words call;
};

// Also those in substitutions and subshells.
void add_walks(std::string_view text, std::string folder, int depth, std::vector<Walk>& walks) {
  constexpr int kDeepest = 4;
  const ShellText script(text);
  for (const ShellText::Command& command : script.commands()) {
    for (const std::string_view word : command.words) {
      const std::size_t open = word.find_first_of("(`");
      const std::size_t close = word.find_last_of(")`");
      if (open < close && close != std::string_view::npos && depth < kDeepest)
        add_walks(word.substr(open + 1, close - open - 1), folder, depth + 1, walks);
    }
    Words call = command.call();
    std::ranges::transform(call, call.begin(), unquoted);
    if (!call.empty() && is_among(call[0], {"cd", "pushd", "popd"})) {
      const bool is_known = call.size() == 2 && !call[1].starts_with('/') &&
                            call[1].find_first_of("$`~") == std::string::npos;
      if (!is_known) return;
      folder = path_under(folder, call[1]);
    }
    if (!call.empty() && is_among(call[0], {"find", "tar"})) walks.push_back({folder, call});
  }
}

}  // namespace

void refuse_walk_past_data(const std::string& name, std::string_view text,
                           const std::string& folder, const std::string& root,
                           const SourceFiles& sources) {
  std::vector<Walk> walks;
  add_walks(text, folder, 0, walks);
  for (const auto& [where, call] : walks) {
    const bool is_find = call[0] == "find";
    const bool descends = std::ranges::search(call, Words{"-maxdepth", "1"}).empty();
    for (const std::string& start : is_find ? walked_by_find(call) : walked_by_tar(call)) {
      if (start.starts_with('/')) continue;
      const std::string data =
          data_missed_from(fmt::format("{}/{}", where, start), descends, root, sources);
      if (!data.empty())
        fail("{} would have {} pass over {}, which is a link in a snapshot; write `{}`", name,
             call[0], data, is_find ? "find -L" : "tar --dereference");
    }
  }
}

}  // namespace gpuherd
