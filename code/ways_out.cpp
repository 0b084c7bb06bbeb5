#include "gpuherd/code/ways_out.hpp"

#include <cctype>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::string_view kEndsOfWord = " \t\n\r;:|&<>()'\"";

// Takes the start of that line, up to the text, and the rest after it. Comments are left out.
template <class Take>
void for_each_use(std::string_view script, std::string_view text, const Take& take) {
  for (const std::string& line : split(script, '\n')) {
    if (trim(line).starts_with('#')) continue;
    for (std::size_t at = 0; (at = line.find(text, at)) != std::string::npos; at += text.size())
      take(std::string_view(line).substr(0, at), std::string_view(line).substr(at + text.size()));
  }
}

bool can_be_installed(const std::string& root) {
  const std::string project = root + "/pyproject.toml";
  return file_exists(root + "/setup.py") ||
         (file_exists(project) &&
          read_file(project, kMiB).find("[build-system]") != std::string::npos);
}

}  // namespace

void refuse_own_path(const std::string& name, std::string_view text, const std::string& root,
                     const SourceFiles& sources) {
  for_each_use(text, root, [&](std::string_view before, std::string_view after) {
    const bool is_in_other_path =
        !before.empty() &&
        (std::isalnum(static_cast<unsigned char>(before.back())) != 0 || before.back() == '}');
    if (is_in_other_path || before.ends_with("GPUHERD_SNAPSHOT:-")) return;
    std::string path(after.substr(0, after.find_first_of(kEndsOfWord)));
    if (!path.empty() && !path.starts_with('/')) return;
    path.erase(0, 1);
    if (path.ends_with('/')) path.pop_back();
    if (sources.folders.contains(path) || sources.files.contains(path))
      fail(
          "{} names {}, and would use that as it is later; write ${{GPUHERD_SNAPSHOT:-{}}} for the "
          "project, or a relative path",
          name, path.empty() ? root : path_under(root, path), root);
  });
}

void refuse_new_python_path(const std::string& name, std::string_view text,
                            const std::string& root) {
  for_each_use(text, "PYTHONPATH=", [&](std::string_view before, std::string_view after) {
    const bool is_assignment = before.empty() || before.ends_with(' ') || before.ends_with('\t');
    if (is_assignment && after.find("PYTHONPATH") == std::string::npos && can_be_installed(root))
      fail(
          "{} replaces PYTHONPATH, so an editable install would not be frozen; add :$PYTHONPATH to "
          "its value",
          name);
  });
}

}  // namespace gpuherd
