#include "gpuherd/code/link_walks.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <regex>
#include <span>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

bool has_any(const Words& call, std::initializer_list<std::string_view> options) {
  return std::ranges::any_of(call,
                             [&](const std::string& word) { return is_among(word, options); });
}

bool is_literal(const std::string& word) {
  return word.find_first_of("$`") == std::string::npos;
}

// The paths below which it follows no link.
Words walked_by_find(const Words& call) {
  const bool seeks_no_data =
      has_any(call, {"*.py", "*.pyc", "*.py[co]", "__pycache__", "*.o", "*~"}) &&
      !has_any(call, {"!", "-not", "-o", "-or"});
  if (seeks_no_data || has_any(call, {"-L", "-follow"})) return {};
  const bool follows_starts = has_any(call, {"-H"});
  Words paths;
  for (std::size_t at = follows_starts || has_any(call, {"-P"}) ? 2 : 1;
       at < call.size() && !call[at].starts_with('-'); ++at)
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

Words walked_by_grep(const Words& call) {
  bool recurses = has_any(call, {"--recursive"});
  Words paths;
  for (const std::string& word : std::span(call).subspan(1)) {
    if (!word.starts_with('-')) paths.push_back(word + "/.");
    recurses |=
        word.starts_with('-') && !word.starts_with("--") && word.find('r') != std::string::npos;
  }
  if (!recurses) return {};
  // The first is the pattern.
  return paths.size() > 1 ? Words(paths.begin() + 1, paths.end()) : Words{"."};
}

// Within the project, a copied link is mended when the job ends. Elsewhere it leads nowhere.
Words walked_by_copy(const Words& call) {
  std::string letters;
  Words paths;
  for (std::size_t at = 1; at < call.size() && call[at].find('>') == std::string::npos; ++at) {
    if (call[at].starts_with("--") || call[at - 1] == "--exclude") continue;
    if (call[at].starts_with('-')) {
      letters += call[at];
    } else {
      paths.push_back(call[at].ends_with('/') ? call[at] + "." : call[at]);
    }
  }
  const bool recurses = letters.find_first_of("rRa") != std::string::npos ||
                        has_any(call, {"--recursive", "--archive"});
  const bool follows = letters.find_first_of("LHk") != std::string::npos ||
                       has_any(call, {"--dereference", "--copy-links"});
  // Such a list is there to leave the data out.
  if (std::ranges::any_of(call, [](const std::string& word) {
        return word.starts_with("--exclude-from") || word.starts_with("--filter");
      }))
    return {};
  if (!recurses || follows || paths.size() < 2 || paths.back().find_first_of("/$~`") != 0)
    return {};
  paths.pop_back();
  return paths;
}

// The names that `--exclude` leaves out.
std::set<std::string> excluded_by(const Words& call) {
  std::set<std::string> names;
  for (std::size_t at = 1; at < call.size(); ++at) {
    if (!call[at].starts_with("--exclude") &&
        !is_among(call[at - 1], {"--exclude", "--exclude-dir"}))
      continue;
    static const std::regex kFrame(R"(^\{?\.?/?(?=\w)|/?\*?\}?$)");
    for (const std::string& name : split(call[at].substr(call[at].find('=') + 1), ','))
      names.insert(std::regex_replace(name, kFrame, ""));
  }
  return names;
}

// What a script gives each of its variables. Nothing for one that gets several values.
class Assignments {
 public:
  explicit Assignments(std::string_view text) {
    const ShellText script(text);
    for (const ShellText::Command& command : script.commands()) {
      for (const std::string& word : command.words) {
        if (!is_assignment(word)) continue;
        const std::size_t sign = word.find('=');
        const auto [entry, is_new] =
            values_.try_emplace(word.substr(0, sign), unquoted(word.substr(sign + 1)));
        if (!is_new) entry->second.clear();
      }
    }
  }

  // Of the variable that the word begins with.
  [[nodiscard]] std::string value_of(std::string_view word) const {
    const auto entry = values_.find(name_in(word));
    return entry == values_.end() ? "" : entry->second;
  }

  [[nodiscard]] bool leaves_project(std::string_view word) const {
    const std::string value = value_of(word);
    const std::string text = value.empty() ? std::string(word) : value;
    return text.starts_with('/') || text.find("mktemp") != std::string::npos ||
           is_among(name_in(text), {"SCRATCH", "TMPDIR", "SLURM_TMPDIR"});
  }

 private:
  static std::string name_in(std::string_view word) {
    if (!word.starts_with('$')) return "";
    word.remove_prefix(word.starts_with("${") ? 2 : 1);
    return std::string(word.substr(0, word.find_first_of("/}")));
  }

  std::map<std::string, std::string> values_;
};

struct Walker {
  std::string_view program;
  Words (*starts_of)(const Words&);
  std::string_view remedy;
};
constexpr std::array kWalkers{
    Walker{"find", walked_by_find, "find -L"}, Walker{"tar", walked_by_tar, "tar --dereference"},
    Walker{"grep", walked_by_grep, "grep -R"}, Walker{"cp", walked_by_copy, "cp -L"},
    Walker{"rsync", walked_by_copy, "rsync -L"}};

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
std::string data_missed_from(const std::string& start, bool descends,
                             const std::set<std::string>& excluded, const std::string& root,
                             const SourceFiles& sources) {
  std::string path = fs::path(start).lexically_normal();
  if (path.ends_with('/')) path.pop_back();
  if (!start.ends_with("/.") && is_linked(path, root, sources)) return path;
  if (!descends) return "";
  for (const std::string& own : sources.folders) {
    const std::string folder = own.empty() ? root : path_under(root, own);
    if (!(folder + "/").starts_with(path + "/")) continue;
    for (const std::string& name : list_folder(folder)) {
      if (!excluded.contains(name) && is_linked(path_under(folder, name), root, sources))
        return path_under(folder, name);
    }
  }
  return "";
}

struct Walk {
  const Walker& walker;
  std::string folder;
  Words call;
};

// Also those in substitutions and subshells.
void add_walks(std::string_view text, std::string folder, const std::string& root, int depth,
               const Assignments& assignments, std::vector<Walk>& walks) {
  constexpr int kDeepest = 4;
  const ShellText script(text);
  for (const ShellText::Command& command : script.commands()) {
    for (const std::string_view word : command.words) {
      const std::size_t open = word.find_first_of("(`");
      const std::size_t close = word.find_last_of(")`");
      if (open < close && close != std::string_view::npos && depth < kDeepest)
        add_walks(word.substr(open + 1, close - open - 1), folder, root, depth + 1, assignments,
                  walks);
    }
    Words call = command.call();
    std::ranges::transform(call, call.begin(), unquoted);
    if (call.empty()) continue;
    if (is_among(call[0], {"cd", "pushd", "popd"})) {
      if (call.size() == 2 && (call[1].starts_with('~') || assignments.leaves_project(call[1])))
        return;
      // A script that works out where to go mostly goes to the top of its project.
      folder = call.size() == 2 && is_literal(call[1]) ? path_under(folder, call[1]) : root;
    }
    if (call[0] == "function" && call.size() > 3) call.erase(call.begin(), call.begin() + 3);
    // A line of a Makefile may begin with a mark.
    const std::string program = call[0].substr(call[0].starts_with('@') ? 1 : 0);
    const auto* walker = std::ranges::find(kWalkers, program, &Walker::program);
    if (walker != kWalkers.end()) walks.push_back({*walker, folder, call});
  }
}

// A path that begins with a variable may be any of the values, or lie under the project's top.
Words places_of(const std::string& start, const std::string& folder, const Assignments& assignments,
                const Words& values) {
  if (start.starts_with('/')) return {};
  if (is_literal(start)) return {fmt::format("{}/{}", folder, start)};
  if (!start.starts_with('$') || assignments.leaves_project(start)) return {};
  const std::size_t slash = std::min(start.find('/', start.find_last_of(")}") + 1), start.size());
  const std::string rest = start.substr(slash);
  Words places;
  if (rest.size() > 2 || start.find("PWD") != std::string::npos ||
      start.find("pwd") != std::string::npos)
    places.push_back(folder + rest);
  const std::string own = assignments.value_of(start);
  for (const std::string& value : own.empty() || !is_literal(own) ? values : split(own, ' ')) {
    if (value.find_first_not_of("./") != std::string::npos && !value.starts_with('/'))
      places.push_back(fmt::format("{}/{}{}", folder, value, rest));
  }
  return places;
}

Words those_in(const std::string& folder, const std::set<std::string>& names) {
  Words found;
  std::ranges::copy_if(names, std::back_inserter(found), [&](const std::string& name) {
    return file_exists(path_under(folder, name) + "/.");
  });
  return found;
}

}  // namespace

bool may_walk(std::string_view text) {
  return std::ranges::any_of(kWalkers, [&](const Walker& walker) {
    return text == walker.program ||
           text.find(fmt::format("{} ", walker.program)) != std::string_view::npos;
  });
}

std::string walks_in_python(std::string_view source) {
  static const std::regex kCall(
      R"((system|popen|Popen|run|call|output)\(\s{0,80}\[?\s{0,80}f?["']((find|tar|grep|cp|rsync)["' ][^\])\n]{0,500}))");
  if (source.find("subprocess") == std::string_view::npos &&
      source.find("system(") == std::string_view::npos &&
      source.find("popen(") == std::string_view::npos)
    return "";
  std::string text;
  for (std::cregex_iterator call(source.begin(), source.end(), kCall), end; call != end; ++call) {
    const std::string words = std::regex_replace(call->str(2), std::regex(R"(["',])"), " ");
    text += std::regex_replace(words, std::regex(R"(\{)"), "$${") + "\n";
  }
  return text;
}

void refuse_walk_past_data(const WalkingText& script, const std::string& root,
                           const SourceFiles& sources) {
  if (!may_walk(script.text)) return;
  std::vector<Walk> walks;
  const Assignments assignments(script.text);
  add_walks(script.text, script.folder, root, 0, assignments, walks);
  std::map<std::string, Words> values;  // that name something, by the folder
  for (const auto& [walker, folder, call] : walks) {
    if (const auto [known, is_new] = values.try_emplace(folder); is_new)
      known->second = those_in(folder, script.values);
    const bool descends = std::ranges::search(call, Words{"-maxdepth", "1"}).empty();
    const std::set<std::string> excluded = excluded_by(call);
    for (const std::string& start : walker.starts_of(call)) {
      for (const std::string& place : places_of(start, folder, assignments, values[folder])) {
        const std::string data = data_missed_from(
            place, descends && (is_literal(start) || place == folder), excluded, root, sources);
        if (!data.empty())
          fail("{} would have {} pass over {}, which is a link in a snapshot; write `{}`",
               script.name, walker.program, data, walker.remedy);
      }
    }
  }
}

}  // namespace gpuherd
