#pragma once

#include <functional>
#include <map>
#include <memory>

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/code/code_store.hpp"
#include "gpuherd/code/project_watch.hpp"
#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

// Knows the code that is in the work trees of jobs' folders. It is stored in the background, and
// again only when a file has changed, so that most jobs cost one system call.
class Projects {
 public:
  // A start takes no untracked config file that no submission has seen, since jobs write those too.
  enum class Occasion : std::uint8_t { submission, start };
  // Null outside a work tree.
  using Found = std::shared_ptr<const Code>;

  Projects(const Setup& setup, EventLoop& loop)
      : setup_(setup), loop_(loop), store_(setup.code_store()), expiry_timer_(loop) {}

  // Nothing if that takes a look.
  std::optional<Found> known(const std::string& folder, Occasion occasion);
  // `done` may be called at once, or never if a file system hangs.
  void look(const std::string& folder, Occasion occasion, std::function<void(Found)> done);
  // True if nothing in its work tree has changed since.
  bool is_current(const Code& code);
  // How long it is still worth waiting for a look at that folder.
  [[nodiscard]] Seconds patience_for(const std::string& folder) const;

  // To be held for as long as some code is in the store but not yet in the queue.
  [[nodiscard]] std::shared_ptr<const void> keep_code() const { return code_holders_; }
  // Removes all other code from the store. It does nothing while code is being kept.
  void prune(const std::function<std::vector<std::string>()>& ids, const Callback& on_done);

 private:
  struct Folder {
    std::optional<std::string> root;
    Time valid_until{};
    std::vector<Callback> waiting;
  };
  struct Project {
    ProjectWatch watch;
    Found code;
    std::set<std::string> new_configs;
    bool has_all_configs = false;
    Time looked_at{};  // when the look began that found `code`
    Time valid_until{};
    Time rest_until{};            // a work tree that is slow to list is not listed all the time
    std::optional<Time> began;    // of the look that is under way
    std::vector<Callback> later;  // those that have asked since
  };

  void find_root(const std::string& folder, Callback then);
  void store(const std::string& root, Occasion occasion, std::function<void(Found)> done);
  void look_at(const std::string& root, Occasion occasion, std::function<void(Found)> done,
               Time asked_at);
  static bool is_fresh(Project& project, Occasion occasion);
  void expire_later();

  const Setup& setup_;
  EventLoop& loop_;
  CodeStore store_;
  std::map<std::string, Folder> folders_;
  std::map<std::string, std::shared_ptr<Project>> projects_;  // by their roots
  std::shared_ptr<const void> code_holders_ = std::make_shared<bool>();
  Timer expiry_timer_;
};

}  // namespace gpuherd
