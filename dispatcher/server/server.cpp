#include "gpuherd/dispatcher/server/server.hpp"

#include <sys/inotify.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/socket.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kAcceptRetry{0.25};
constexpr Seconds kTimeToCollect{3};

}  // namespace

Server::Server(Setup& setup, Fd listener)
    : setup_(setup),
      dispatcher_(setup, loop_,
                  {.on_change =
                       [this](const JobChange& change) {
                         if (change.from == change.status.state) return;
                         for (Session* session : watchers_)
                           session->on_state_changed(change.job, change.from, change.status.state);
                       },
                   .on_new_devices =
                       [this] {
                         for (const auto& [key, session] : sessions_) {
                           session->resolve_mask();
                           session->watch_again();
                         }
                       }}),
      listener_(std::move(listener)),
      listener_watch_(loop_, listener_.get()),
      accept_timer_(loop_),
      idle_timer_(loop_),
      leave_timer_(loop_) {}

void Server::run() {
  // Clients are not told: whoever sent the signal may be about to start the next dispatcher.
  loop_.on_termination([this] { leave(false); });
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
    auto session =
        std::make_unique<Session>(dispatcher_, loop_, std::move(socket), ++clients_seen_, hooks());
    const Session* key = session.get();
    sessions_[key] = std::move(session);
  }
  listener_watch_.when_readable([this] { accept_clients(); });
}

JobRanges Server::needed_jobs(const Session* except) const {
  JobRanges needed;
  for (const auto& [key, session] : sessions_) {
    if (key != except) std::ranges::copy(session->needed(), std::back_inserter(needed));
  }
  return merge_ranges(std::move(needed));
}

Session::Hooks Server::hooks() {
  return {
      .stop = [this](Stop::Mode mode) { begin_stop(mode); },
      .watches = [this](Session& watcher) { watchers_.insert(&watcher); },
      .submitted =
          [this](const SubmittedByJob& notice) {
            for (Session* session : watchers_) session->on_submitted(notice);
          },
      .needed_by_others = [this](const Session* asker) { return needed_jobs(asker); },
      .closed =
          [this](Session& session) {
            watchers_.erase(&session);
            sessions_.erase(&session);
          },
  };
}

// Without its socket nobody can reach this dispatcher, and a second one would book the same cards.
// Without its database, it would accept jobs and lose them.
void Server::watch_folder() {
  if (!folder_watch_) {
    folder_events_ = Fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    if (inotify_add_watch(folder_events_.get(), setup_.folder.path().c_str(),
                          IN_DELETE | IN_MOVED_FROM | IN_MOVE_SELF) < 0)
      return;
    folder_watch_.emplace(loop_, folder_events_.get());
  }
  folder_watch_->when_readable([this] {
    std::array<char, 4096> events{};
    while (read(folder_events_.get(), events.data(), events.size()) > 0) continue;
    const bool has_socket = file_exists(setup_.folder.socket());
    if (has_socket && file_exists(setup_.folder.database())) return watch_folder();
    log("{} has been removed; leaving",
        has_socket ? setup_.folder.database() : setup_.folder.socket());
    if (has_socket) unlink(setup_.folder.socket().c_str());
    dispatcher_.shut_down();
    loop_.stop();
  });
}

void Server::end_turn() {
  dispatcher_.advance_requests();
  dispatcher_.settle();
  for (Session* session : watchers_) session->end_turn();
  dispatcher_.tidy_store([this] { return needed_jobs(nullptr); });

  if (stopping_ && !dispatcher_.has_requests_under_way() &&
      (stopping_ == Stop::Mode::leave_running || dispatcher_.is_drained())) {
    leave_once_clients_have_collected();
  }

  const bool idle =
      sessions_.empty() && (dispatcher_.is_idle() || (setup_.started_to_stop && !stopping_));
  if (!idle) {
    idle_timer_.cancel();
  } else if (setup_.started_on_demand && !idle_timer_.is_set()) {
    idle_timer_.set(setup_.settings.idle_exit, [this] {
      if (sessions_.empty()) leave(false);
    });
  }
}

void Server::begin_stop(Stop::Mode mode) {
  stopping_ = mode;
  dispatcher_.drain(mode == Stop::Mode::cancel);
}

void Server::leave_once_clients_have_collected() {
  if (std::ranges::none_of(sessions_,
                           [](const auto& entry) { return entry.second->is_collecting(); })) {
    loop_.after_turn([this] { leave(true); });
  } else if (!leave_timer_.is_set()) {
    leave_timer_.set(kTimeToCollect, [this] {
      if (!dispatcher_.has_requests_under_way()) leave(true);
    });
  }
}

void Server::leave(bool tell_clients) {
  unlink(setup_.folder.socket().c_str());
  const Stopped notice{dispatcher_.reports().overview({}).tally};
  dispatcher_.shut_down();
  if (tell_clients) {
    for (const auto& [key, session] : sessions_) session->say_last(notice);
  }
  log("leaving");

  loop_.stop();
}

}  // namespace gpuherd
