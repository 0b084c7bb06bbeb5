#include "gpuherd/hosts/allocation_folder.hpp"

#include <algorithm>
#include <filesystem>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

void AllocationFolder::mark_ready(std::int64_t closes_at) const {
  replace_file(state_.path() + "/ready", std::to_string(closes_at));
}

void AllocationFolder::mark_closing() const {
  if (!has("closing"))
    replace_file(state_.path() + "/closing", std::to_string(microseconds_now()), Flush::yes);
}

void AllocationFolder::mark_ended(const std::string& problem) const {
  replace_file(state_.path() + "/ended", problem);
}

void AllocationFolder::ask_to_leave() const {
  replace_file(state_.path() + "/leave", "");
}

// NFS hides a new file for a while from stat, but not from a listing of its folder.
bool AllocationFolder::has(const char* mark) const {
  const auto lists = [](const std::string& folder, const std::string& name) {
    return std::ranges::binary_search(list_folder(folder), name);
  };
  return lists(parent_of(state_.path()), file_name_of(state_.path())) && lists(state_.path(), mark);
}

std::string AllocationFolder::text_of(const char* mark) const try {
  return has(mark) ? printable(read_file(path_under(state_.path(), mark), 4 * kKiB)) : "";
} catch (const Error&) {
  return "";
}

std::int64_t AllocationFolder::time_in(const char* mark) const {
  return static_cast<std::int64_t>(parse_digits(text_of(mark)).value_or(0));
}

void AllocationFolder::remove() const {
  std::error_code ignored;
  for (const char* part :
       {"ready", "closing", "ended", "leave", "guests", "code", "code.lock", "images"})
    std::filesystem::remove_all(path_under(state_.path(), part), ignored);
  state_.remove();
}

}  // namespace gpuherd
