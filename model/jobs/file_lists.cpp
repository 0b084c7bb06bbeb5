#include "gpuherd/model/jobs/file_lists.hpp"

#include <climits>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/script_words.hpp"

namespace gpuherd {
namespace {

bool is_plain_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

// Spaces may be part of a name, or stand between a name and its label.
void add_files_in(std::string_view field, const std::set<std::string>& bases,
                  std::vector<std::string>& files) {
  if (field.find('.') == std::string_view::npos) return;
  std::vector<std::string> names = split(field, ' ');
  if (names.size() > 1) names.emplace_back(trim(field));
  for (const std::string& name : names) {
    if (!has_ending(name)) continue;
    for (const std::string& base : bases) {
      if (is_plain_file(path_under(base, name))) files.push_back(path_under(base, name));
    }
  }
}

std::vector<std::string> files_in(std::istream& text, const std::set<std::string>& bases) {
  constexpr std::size_t kStart = 4 * kKiB;
  constexpr std::string_view kSeparators = "\r\n\t,;|\"";
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::vector<std::string> files;
  std::string field;
  char letter = 0;
  for (std::size_t at = 0; text.get(letter) && (at < kStart || !files.empty()); ++at) {
    if (kSeparators.find(letter) != std::string_view::npos) {
      add_files_in(field, bases, files);
      field.clear();
    } else if (field.size() < PATH_MAX) {
      field += letter;
    }
    if (field == kByteOrderMark) field.clear();
  }
  add_files_in(field, bases, files);
  return files;
}

}  // namespace

std::vector<std::string> files_listed_in(const std::string& manifest,
                                         const std::string& folder) try {
  // Programs write the larger ones, and in UTF-8.
  constexpr std::size_t kLargestEdited = 64 * kMiB;
  const std::string ending = std::filesystem::path(manifest).extension();
  if (!is_among(ending, {"", ".csv", ".json", ".jsonl", ".list", ".lst", ".scp", ".tsv", ".txt"}) ||
      !is_plain_file(manifest))
    return {};
  const std::set bases{folder, parent_of(manifest)};
  std::ifstream file(manifest);
  const int first = file.peek();
  const bool may_be_utf_16 = first == 0xFE || first == 0xFF;
  if (!may_be_utf_16 || std::filesystem::file_size(manifest) > kLargestEdited)
    return files_in(file, bases);
  std::istringstream text(normalize_text(read_file(manifest, kLargestEdited)));
  return files_in(text, bases);
} catch (const Error&) {
  return {};  // It is no text.
}

}  // namespace gpuherd
