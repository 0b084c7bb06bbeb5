#include "gpuherd/model/jobs/path_uses.hpp"

#include <map>

#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

std::vector<PathUse> typed_paths(const KernelWork& work) {
  std::vector<PathUse> uses;
  for (const Argument& argument : work.arguments) {
    const auto* file = std::get_if<FileArray>(&argument);
    if (file == nullptr) continue;
    if (!file->read_from().empty()) uses.push_back({file->read_from(), false});
    if (!file->written_to().empty()) uses.push_back({file->written_to(), true});
  }
  return uses;
}

}  // namespace

std::vector<PathUse> path_uses_of(const JobSpec& job) {
  const auto* work = std::get_if<KernelWork>(&job.work);
  if (work == nullptr) return {};
  std::map<std::string, bool> is_written;
  for (const std::vector<PathUse>& list : {typed_paths(*work), work->real_paths}) {
    for (const PathUse& use : list) is_written[use.path] |= use.is_written;
  }
  std::vector<PathUse> uses;
  uses.reserve(is_written.size());
  for (const auto& [path, written] : is_written) uses.push_back({path, written});
  return uses;
}

void follow_links(KernelWork& work) {
  work.real_paths.clear();
  for (const PathUse& use : typed_paths(work)) {
    if (std::string real = real_path(use.path); real != use.path)
      work.real_paths.push_back({std::move(real), use.is_written});
  }
}

}  // namespace gpuherd
