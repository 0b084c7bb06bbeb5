#include "gpuherd/dispatcher/server.hpp"

#include <sys/inotify.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/dispatcher/io/log.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kAcceptRetry{0.25};
constexpr Seconds kTimeToCollect{3};

}  // namespace

Server::Server(const Site& site, Fd listener)
    : site_(site),
      service_(site, loop_,
               [this](JobId job, JobState from, JobState to) {
                 for (Session* session : watchers_) session->on_state_changed(job, from, to);
               }),
      listener_(std::move(listener)),
      listener_watch_(loop_, listener_.get()),
      accept_timer_(loop_),
      idle_timer_(loop_),
      leave_timer_(loop_) {
  service_.admission.recover();
}

void Server::run() {
  // Clients are not told: whoever sent the signal may be about to start the next dispatcher.
  loop_.on_termination([this] { is_owned_ ? begin_stop(Stop::Mode::cancel) : leave(false); });
  watch_folder();
  accept_clients();
  loop_.run([this] { end_turn(); });
}

void Server::accept_clients() {
  while (true) {
    Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)) break;
    if (!socket) {
      log("clients have to wait: {}", errno_text(errno));
      return accept_timer_.set(kAcceptRetry, [this] { accept_clients(); });
    }
    if (!own_peer(socket.get())) continue;
    auto session = std::make_unique<Session>(service_, std::move(socket), hooks());
    const Session* key = session.get();
    sessions_[key] = std::move(session);
  }
  listener_watch_.when_readable([this] { accept_clients(); });
}

JobRanges Server::needed_jobs(const Session* except) const {
  JobRanges needed;
  for (const auto& [key, session] : sessions_) {
    if (key != except)
      needed.insert(needed.end(), session->needed().begin(), session->needed().end());
  }
  return merge_ranges(std::move(needed));
}

Session::Hooks Server::hooks() {
  return {
      .stop = [this](Stop::Mode mode) { begin_stop(mode); },
      .watches = [this](Session& watcher) { watchers_.insert(&watcher); },
      .takes_ownership = [this] { is_owned_ = true; },
      .needed_by_others = [this](const Session& asker) { return needed_jobs(&asker); },
      .closed =
          [this](Session& session) {
            watchers_.erase(&session);
            sessions_.erase(&session);
          },
  };
}

// Without its socket nobody can reach this dispatcher, and a second one would book the same cards.
void Server::watch_folder() {
  if (!folder_watch_) {
    folder_events_ = Fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    if (inotify_add_watch(folder_events_.get(), site_.folder.path().c_str(),
                          IN_DELETE | IN_MOVE_SELF) < 0)
      return;
    folder_watch_.emplace(loop_, folder_events_.get());
  }
  folder_watch_->when_readable([this] {
    std::array<char, 4096> events{};
    while (read(folder_events_.get(), events.data(), events.size()) > 0) continue;
    if (file_exists(site_.folder.socket())) return watch_folder();
    log("{} has been removed; leaving", site_.folder.socket());
    service_.workers.kill_all();
    loop_.stop();
  });
}

void Server::end_turn() {
  service_.settle();
  for (Session* session : watchers_) session->end_turn();
  // After the replies have left, since nobody needs to wait for it.
  if (service_.store.is_checkpoint_due()) loop_.post([this] { service_.store.checkpoint(); });
  if (service_.ledger.is_clean() && service_.history.is_trim_due()) {
    const JobRanges needed = needed_jobs(nullptr);
    try {
      service_.history.trim(needed.empty() ? kAllJobs.last : needed.front().first);
    } catch (const Error& error) {
      log("cannot trim the history: {}", error.what());
    }
    service_.ledger.commit();
  }

  if (stopping_ && (stopping_ == Stop::Mode::leave_running || !service_.has_jobs_under_way())) {
    leave_once_clients_have_collected();
  }
  const bool idle =
      sessions_.empty() && service_.scheduler.unfinished_jobs() == 0 && service_.ledger.is_clean();
  if (!idle) {
    idle_timer_.cancel();
  } else if (site_.started_on_demand && !idle_timer_.is_set()) {
    idle_timer_.set(site_.settings.idle_exit, [this] {
      if (sessions_.empty()) leave(false);
    });
  }
}

void Server::begin_stop(Stop::Mode mode) {
  service_.settle();
  stopping_ = mode;
  service_.pauses.drain();
  if (mode != Stop::Mode::cancel) return;
  for (const JobId job : service_.store.jobs_in(JobState::running, kAllJobs))
    service_.scheduler.cancel(job, EventLoop::now());
}

void Server::leave_once_clients_have_collected() {
  if (std::ranges::none_of(sessions_,
                           [](const auto& entry) { return entry.second->is_collecting(); })) {
    loop_.after_turn([this] { leave(true); });
  } else if (!leave_timer_.is_set()) {
    leave_timer_.set(kTimeToCollect, [this] { leave(true); });
  }
}

void Server::leave(bool tell_clients) {
  unlink(site_.folder.socket().c_str());
  service_.workers.kill_all();
  if (tell_clients) {
    const Stopped notice{service_.store.tally()};
    for (const auto& [key, session] : sessions_) session->say_last(notice);
  }
  log("leaving");
  is_owned_ ? site_.folder.remove() : service_.store.checkpoint();
  loop_.stop();
}

}  // namespace gpuherd
