#include "gpuherd/worker/kernel_cache.hpp"

#include <fcntl.h>

#include <algorithm>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/protocols/wire_enums.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kMostCachedBytes = 512 * kMiB;

}  // namespace

std::optional<CompiledKernel> KernelCache::find(const std::string& key) const {
  const std::string path = path_under(folder_, key);
  try {
    // Drivers crash on a damaged binary, so each entry starts with its digest.
    const std::string entry = read_file(path, kMostCachedBytes);
    const std::string_view content = std::string_view(entry).substr(entry.find('\n') + 1);
    if (!entry.starts_with(digest(content))) return std::nullopt;
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return decode<CompiledKernel>(content);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void KernelCache::store(const std::string& key, const CompiledKernel& kernel) const {
  const std::string content = encode(kernel);
  try {
    replace_file(path_under(folder_, key), digest(content) + '\n' + content);
  } catch (const Error&) {
    return;
  }
  trim();
}

void KernelCache::trim() const {
  struct Entry {
    time_t used_at;
    std::uint64_t bytes;
    std::string path;
  };
  std::vector<Entry> entries;
  for (const std::string& name : list_folder(folder_)) {
    std::string path = path_under(folder_, name);
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) continue;
    entries.push_back(
        {status.st_mtime, static_cast<std::uint64_t>(status.st_size), std::move(path)});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used_at);
  std::uint64_t kept = 0;
  for (const Entry& entry : entries) {
    kept += entry.bytes;
    if (kept > kMostCachedBytes) unlink(entry.path.c_str());
  }
}

}  // namespace gpuherd
