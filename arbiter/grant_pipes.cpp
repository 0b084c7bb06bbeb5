#include "gpuherd/arbiter/grant_pipes.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

GrantPipes::GrantPipes(std::string folder, EventLoop& loop, std::function<void(GrantId)> on_ended)
    : folder_(std::move(folder)), loop_(loop), on_ended_(std::move(on_ended)) {
  make_folder(folder_, 0700);
}

std::string GrantPipes::path_of(GrantId grant) const {
  return path_under(folder_, std::to_string(grant.value));
}

bool GrantPipes::inherit(GrantId grant) {
  Fd inlet(open(path_of(grant).c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
  if (!inlet && errno != ENXIO && errno != ENOENT) fail_errno("cannot open {}", path_of(grant));
  if (!inlet) return false;
  // All that can happen to a writing end is the error of having no reader.
  pipes_.try_emplace(grant, loop_, std::move(inlet))
      .first->second.watch.when_readable([this, grant] { on_ended_(grant); });
  return true;
}

void GrantPipes::remove_the_rest() const {
  for (const std::string& name : list_folder(folder_)) {
    if (!pipes_.contains({parse_digits(name).value_or(0)}))
      unlink(path_under(folder_, name).c_str());
  }
}

Fd GrantPipes::offer(GrantId grant) {
  const std::string path = path_of(grant);
  if (!pipes_.contains(grant) && mkfifo(path.c_str(), 0600) != 0)
    fail_errno("cannot make {}", path);
  Fd outlet = open_file(path, O_RDONLY | O_NONBLOCK);
  if (!pipes_.contains(grant)) inherit(grant);
  return outlet;
}

void GrantPipes::remove(GrantId grant) {
  if (pipes_.erase(grant) > 0) unlink(path_of(grant).c_str());
}

}  // namespace gpuherd
