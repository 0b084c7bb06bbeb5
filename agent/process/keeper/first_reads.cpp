#include "gpuherd/agent/process/keeper/first_reads.hpp"

#include <sys/inotify.h>
#include <sys/stat.h>

#include <array>
#include <utility>

namespace gpuherd {
namespace {

// A user may have only 128 of them, and an editor or the dispatcher must still get one.
Fd inotify_if_plenty_are_left() {
  constexpr std::size_t kSpared = 32;
  std::array<Fd, kSpared + 1> instances;
  for (Fd& instance : instances) instance = Fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  return std::move(instances.back());
}

}  // namespace

void FirstReads::watch(std::size_t number, const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  if (!has_asked_) events_ = inotify_if_plenty_are_left();
  has_asked_ = true;
  const int watch =
      inotify_add_watch(events_.get(), path.c_str(), IN_ACCESS | IN_MODIFY | IN_ONESHOT);
  if (watch >= 0) numbers_.emplace(watch, number);
}

std::set<std::size_t> FirstReads::take() {
  std::set<std::size_t> found;
  if (numbers_.empty()) return found;
  // The events of a plain file have no name, so all are of one size.
  for (inotify_event event{}; read(events_.get(), &event, sizeof event) == sizeof event;) {
    const auto [first, last] = numbers_.equal_range(event.wd);
    for (auto own = first; own != last && (event.mask & IN_ACCESS) != 0; ++own)
      found.insert(own->second);
    numbers_.erase(first, last);
  }
  for (const auto& [watch, number] : std::exchange(numbers_, {}))
    inotify_rm_watch(events_.get(), watch);
  return found;
}

}  // namespace gpuherd
