#include "gpuherd/hosts/own_data.hpp"

#include <unistd.h>

#include "gpuherd/code/source_files.hpp"
#include "gpuherd/code/stand_ins.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using StandIn = WayBack::StandIn;

constexpr std::uint64_t kLargestRead = kMiB;

std::string top_of(const std::string& path) {
  return path.substr(0, path.find('/'));
}

// The outermost folder of that path that has no code, or nothing.
std::string data_folder_of(const std::string& path, const std::set<std::string>& code) {
  for (std::size_t slash = 0; (slash = path.find('/', slash + 1)) != std::string::npos;) {
    const auto next = code.lower_bound(path.substr(0, slash + 1));
    if (next == code.end() || !next->starts_with(path.substr(0, slash + 1)))
      return path.substr(0, slash);
  }
  return "";
}

bool is_other_file(const StandIn& file, const std::string& path, const struct stat& own) {
  // Some tools and file systems cut a time to whole seconds, or to even ones.
  constexpr std::int64_t kCoarsest = 2'000'000;
  const std::int64_t lead = (file.written_at / 1000) - microseconds_of(own.st_mtim);
  if (std::cmp_not_equal(own.st_size, file.size)) return true;
  if (lead == 0 || file.size == 0) return false;
  return file.digest.empty() ? lead > kCoarsest
                             : digest(read_file(path, kLargestRead)) != file.digest;
}

// A job that lists a folder would find more there than at home.
void refuse_further_files(const Journey& journey, const std::string& root,
                          const std::set<std::string>& code) {
  std::set<std::string> known;
  std::set<std::string> folders;
  for (const StandIn& one : journey.stand_ins) {
    known.insert(one.path);
    // An empty folder at home stands for the host's.
    if (!is_among_outputs(one.path) && !file_name_of(one.path).starts_with('.') &&
        !data_folder_of(one.path, code).empty())
      folders.insert(parent_of(one.path));
  }
  for (const std::string& unlisted : journey.unlisted)
    std::erase_if(folders, [&](const std::string& one) { return top_of(one) == top_of(unlisted); });
  for (const std::string& folder : folders) {
    for (const std::string& name : list_folder(path_under(root, folder))) {
      const std::string path = path_under(root, path_under(folder, name));
      if (struct stat own{}; !known.contains(path_under(folder, name)) && !is_source(name) &&
                             !is_software(path) && stat(path.c_str(), &own) == 0 &&
                             microseconds_of(own.st_mtim) < journey.has_data_until / 1000)
        fail(
            "its own {} has a {} that this machine's lacks; --hosts says that this does not matter",
            folder, name);
    }
  }
}

}  // namespace

void add_digests(Journey& journey, const std::string& root) {
  constexpr std::uint64_t kCostOfOpening = 4 * kKiB;
  std::multimap<std::int64_t, StandIn*, std::greater<>> newest_first;
  for (StandIn& file : journey.stand_ins) {
    if (!file.is_folder && file.size <= kLargestRead && file.written_at < journey.has_data_until)
      newest_first.emplace(file.written_at, &file);
  }
  std::uint64_t spent = 0;
  for (const auto& [time, file] : newest_first) {
    spent += file->size + kCostOfOpening;
    if (spent > 4 * kMiB) return;
    try {
      file->digest = digest(read_file(path_under(root, file->path), kLargestRead));
    } catch (const Error&) {
      continue;  // Its size and time have to do.
    }
  }
}

std::vector<std::string> compare_own_data(const Journey& journey, const std::string& root,
                                          const std::set<std::string>& code) {
  for (const std::string& folder : journey.unlisted) {
    if (!file_exists(path_under(root, folder)))
      fail(
          "it lacks {}, which has too many files to be shown by name; copy that there, or move "
          "it out of the project",
          top_of(folder));
  }
  std::set<std::string> other_outputs;
  const auto compare = [&](const StandIn& file) {
    if (file.is_folder) return;
    const std::string folder = data_folder_of(file.path, code);
    const std::string name = folder.empty() ? file.path : folder;
    // Each host builds for itself.
    if (name == "build" || code.contains(name) || other_outputs.contains(name) ||
        !file_exists(path_under(root, name)))
      return;
    const std::string path = path_under(root, file.path);
    struct stat own{};
    const bool has_it = stat(path.c_str(), &own) == 0;
    if (has_it && !is_other_file(file, path, own)) return;
    const bool is_data = !folder.empty() && !is_among_outputs(folder);
    // Even then an older checkpoint must not be read in place of the newer one.
    const bool is_outdated = has_it && !is_data && !name.starts_with('.') &&
                             microseconds_of(own.st_mtim) < file.written_at / 1000;
    if (journey.takes_any_data && !is_outdated) return;
    // Of what was written since the submission, only a copy from before that is in the way.
    const bool is_in_the_way =
        is_outdated && microseconds_of(own.st_mtim) < journey.has_data_until / 1000;
    if (file.written_at >= journey.has_data_until && !is_in_the_way) return;
    if (is_data)
      fail("its own {} has no {} like this machine's; --hosts says that this does not matter",
           folder, file.path.substr(folder.size() + 1));
    other_outputs.insert(name);
  };
  std::ranges::for_each(journey.stand_ins, compare);
  std::ranges::for_each(journey.samples, compare);
  if (!journey.takes_any_data) refuse_further_files(journey, root, code);
  return {other_outputs.begin(), other_outputs.end()};
}

}  // namespace gpuherd
