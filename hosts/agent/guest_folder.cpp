#include "gpuherd/hosts/agent/guest_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// 0 if nobody has it. Unlike flock, such a lock tells its owner.
pid_t owner_of(const Fd& file) {
  flock lock{.l_type = F_WRLCK};
  return fcntl(file.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

// The start of the latest agent is kept as the time of a file, which takes no room on a full disk.
void give_way_to_later(const std::string& latest, GuestFolder::StartTime started_at) {
  if (!file_exists(latest)) return;
  // A time in the future is from before the clock was set back.
  const auto its_start = std::filesystem::last_write_time(latest);
  if (started_at < its_start && its_start <= GuestFolder::StartTime::clock::now())
    fail("a later link has taken over");
}

Fd take_lock(const std::string& path, const std::function<void()>& before_killing) {
  constexpr int kMostTries = 500;
  Fd file = open_file(path, O_RDWR | O_CREAT);
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (flock lock{.l_type = F_WRLCK}; fcntl(file.get(), F_SETLK, &lock) == 0) return file;
    if (errno != EAGAIN && errno != EACCES) fail_errno("cannot lock {}", path);
    before_killing();
    if (const pid_t owner = owner_of(file); owner > 0) kill(owner, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  fail("an earlier agent does not end");
}

}  // namespace

GuestFolder::GuestFolder(const StateFolder& state, const std::string& queue,
                         StartTime agent_started_at)
    : path_(path_under(state.guests(), checked_token(queue))) {
  for (const char* part : {"/tickets", "/files", "/trees"}) make_folder(path_ + part, 0700);
  const std::string latest = path_ + "/latest";
  const auto give_way = [&] { give_way_to_later(latest, agent_started_at); };
  lock_ = take_lock(path_ + "/lock", give_way);
  give_way();
  open_file(latest, O_WRONLY | O_CREAT);
  std::filesystem::last_write_time(latest, agent_started_at);
  if (!file_exists(path_ + "/instance"))
    replace_file(path_ + "/instance", random_token(), Flush::yes);
  instance_ = read_file(path_ + "/instance", kKiB);
}

bool GuestFolder::is_any_taken(const StateFolder& state) {
  return std::ranges::any_of(list_folder(state.guests()), [&](const std::string& queue) {
    return owner_of(Fd(open((path_under(state.guests(), queue) + "/lock").c_str(),
                            O_RDWR | O_CLOEXEC))) != 0;
  });
}

std::string GuestFolder::project_for(const std::string& root) const {
  const std::string project =
      fmt::format("{}/projects/{}/{}", path_, digest(root).substr(0, 10), file_name_of(root));
  make_folder(project, 0700);
  return real_path(project);
}

FilePieces::Places GuestFolder::files_of(const std::string& ticket) const {
  const std::string stem = path_ + "/files/" + ticket;
  return {stem + ".log", stem + ".result.json", stem + ".out"};
}

std::vector<std::string> GuestFolder::tickets() const {
  return list_folder(path_ + "/tickets");
}

void GuestFolder::note(const std::string& ticket, bool is_accepted) const {
  const Fd file = open_file(path_ + "/tickets/" + ticket, O_WRONLY | O_CREAT);
  // A hole takes no room, so this works on a full disk.
  if (is_accepted) std::ignore = ftruncate(file.get(), 1);
}

bool GuestFolder::was_accepted(const std::string& ticket) const {
  struct stat status{};
  return stat((path_ + "/tickets/" + ticket).c_str(), &status) == 0 && status.st_size > 0;
}

void GuestFolder::forget(const std::string& ticket) const {
  const FilePieces::Places files = files_of(ticket);
  std::error_code ignored;
  for (const std::string& path :
       {files.log, files.result_file, files.outbox, path_ + "/tickets/" + ticket})
    std::filesystem::remove_all(path, ignored);
}

void GuestFolder::keep_files(const std::string& ticket) const {
  rename(files_of(ticket).outbox.c_str(), kept_files_of(ticket).c_str());
}

bool GuestFolder::has_code(const std::string& id) const {
  return utimensat(AT_FDCWD, (path_ + "/trees/" + checked_token(id)).c_str(), nullptr, 0) == 0;
}

void GuestFolder::add_code(const std::string& id, std::string packed) const {
  CodeStore(code_store()).unpack(std::move(packed));
  replace_file(path_ + "/trees/" + checked_token(id), "");
}

void GuestFolder::prune_code() const {
  constexpr std::chrono::days kKept{1};
  std::vector<std::string> ids = list_folder(path_ + "/trees");
  const std::size_t removed = std::erase_if(ids, [&](const std::string& id) {
    const std::string mark = path_ + "/trees/" + id;
    return std::filesystem::last_write_time(mark) + kKept <
               std::filesystem::file_time_type::clock::now() &&
           unlink(mark.c_str()) == 0;
  });
  if (removed > 0) CodeStore(code_store()).prune(ids);
}

}  // namespace gpuherd
