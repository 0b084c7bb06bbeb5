#include "gpuherd/model/jobs/python_imports.hpp"

#include <algorithm>
#include <sstream>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

void add_module(const std::string& dotted, std::vector<std::string>& paths) {
  const std::size_t dots = std::min(dotted.find_first_not_of('.'), dotted.size());
  std::string path = dots > 0 ? "./" : "";
  for (std::size_t up = 1; up < dots; ++up) path += "../";
  for (const std::string& part : split(dotted.substr(dots), '.')) {
    if (part.empty()) continue;
    paths.push_back(path += part);
    path += '/';
  }
}

}  // namespace

std::vector<std::string> imports_in(std::string_view source) {
  std::vector<std::string> paths;
  std::string package;
  bool is_continued = false;
  for (std::string line : split(source, '\n')) {
    line = trim(line.substr(0, line.find('#')));
    if (!is_continued && !line.starts_with("import ") && !line.starts_with("from ")) continue;
    if (!is_continued) package.clear();
    is_continued = line.ends_with('\\') || ((is_continued || line.find('(') != std::string::npos) &&
                                            line.find(')') == std::string::npos);
    std::ranges::replace_if(
        line,
        [](char letter) {
          return std::string_view("(),;\\").find(letter) != std::string_view::npos;
        },
        ' ');
    std::istringstream words(line);
    for (std::string word; words >> word;) {
      if (word == "from" && words >> package) {
        add_module(package, paths);
        if (!package.ends_with('.')) package += '.';
      } else if (word != "import") {
        add_module(package + word, paths);
      }
    }
  }
  std::ranges::sort(paths);
  paths.erase(std::ranges::unique(paths).begin(), paths.end());
  return paths;
}

}  // namespace gpuherd
