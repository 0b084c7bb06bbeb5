#include "gpuherd/agent/process/keeper_records.hpp"

#include <fcntl.h>

#include <csignal>
#include <filesystem>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {

std::vector<KeeperRecords::Location> KeeperRecords::find_deleted() const {
  std::vector<Location> deleted;
  const std::string prefix = real_path(folder_.keepers()) + "/";
  for (const pid_t pid : list_pids()) {
    const std::string link = fmt::format("/proc/{}/fd/{}", pid, kSecondDescriptor);
    std::error_code not_ours;
    const std::string target = std::filesystem::read_symlink(link, not_ours);
    if (!target.starts_with(prefix) || program_of(pid) != "gpuherd-keeper") continue;
    // One that was stopped while it held its record's lock could not be dismissed.
    kill(pid, SIGCONT);
    if (file_exists(target)) continue;
    auto file = std::make_shared<Fd>(open(link.c_str(), O_RDWR | O_CLOEXEC));
    if (*file) deleted.push_back({fmt::format("/proc/self/fd/{}", file->get()), file});
  }
  return deleted;
}

std::vector<KeeperRecords::Inherited> KeeperRecords::inherit() {
  std::vector<Location> locations = find_deleted();
  for (const std::string& name : list_folder(folder_.keepers())) {
    const std::string path = path_under(folder_.keepers(), name);
    // The count tells whether such a file was still being made, or has been cut short since.
    if (const RecordFile file(open_file(path, O_RDWR)); !file.is_whole() && !file.keeper_lives()) {
      unlink(path.c_str());
      continue;
    }
    locations.push_back({path});
    ++present_;
  }
  // One more than there are, so that a file that has just been made counts nothing as complete.
  count_file_ = Fd(open(folder_.keeper_count().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  const std::size_t count = count_file_ ? inspect(count_file_.get()).st_size : 0;
  missing_ = count == 0 || count > present_ + 1 ? 1 : 0;

  std::vector<Inherited> found;
  for (const Location& location : locations) {
    const RecordFile file(open_file(location.path, O_RDWR));
    found.push_back({location});
    try {
      if (file.keeper_lives()) file.dismiss_keeper();
      found.back().record = file.read().value_or(KeeperRecord{});
    } catch (const DecodeError&) {
      ++missing_;
    }
  }
  return found;
}

void KeeperRecords::forget_missing() {
  missing_ = 0;
  write_count();
}

void KeeperRecords::write_count() const {
  // A count that is stale only makes the next dispatcher more careful.
  std::ignore = ftruncate(count_file_.get(), static_cast<off_t>(1 + present_ + missing_));
}

std::pair<KeeperRecords::Location, RecordFile> KeeperRecords::create() {
  make_folder(folder_.keepers(), 0700);
  Location location{path_under(folder_.keepers(), random_token())};
  RecordFile file = RecordFile::create(location.path);
  ++present_;
  write_count();
  return {std::move(location), std::move(file)};
}

void KeeperRecords::remove(const Location& location) {
  if (location.path.empty() || location.deleted) return;
  --present_;
  write_count();
  unlink(location.path.c_str());
}

}  // namespace gpuherd
