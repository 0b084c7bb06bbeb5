#include "gpuherd/dispatcher/server/projects.hpp"

#include <utility>

#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kPatience{1};
constexpr Seconds kRootLasts{0.5};
// Nothing tells of what another machine changes on a shared file system.
constexpr Seconds kCodeLastsAtLeast{2};
constexpr int kLastsPerTimeToList = 100;
constexpr int kRestPerTimeToList = 10;
constexpr Seconds kKeptIdle{120};

}  // namespace

bool Projects::is_fresh(Project& project, Occasion occasion) {
  if (project.began || !project.code || EventLoop::now() >= project.valid_until) return false;
  if (project.code->id.empty()) return true;
  const ProjectWatch::News news = project.watch.news();
  return occasion == Occasion::start ? news != ProjectWatch::News::changed
                                     : news == ProjectWatch::News::none && project.has_all_configs;
}

std::optional<Projects::Found> Projects::known(const std::string& folder, Occasion occasion) {
  const auto place = folders_.find(folder);
  if (place == folders_.end() || EventLoop::now() >= place->second.valid_until) return std::nullopt;
  if (!place->second.root) return Found();
  const auto project = projects_.find(*place->second.root);
  if (project == projects_.end() || !is_fresh(*project->second, occasion)) return std::nullopt;
  return project->second->code;
}

bool Projects::is_current(const Code& code) {
  const auto project = projects_.find(code.root);
  return project != projects_.end() && is_fresh(*project->second, Occasion::start) &&
         *project->second->code == code;
}

Seconds Projects::patience_for(const std::string& folder) const {
  const auto place = folders_.find(folder);
  if (place == folders_.end() || !place->second.root) return kPatience;
  const auto project = projects_.find(*place->second.root);
  if (project == projects_.end() || !project->second->began) return kPatience;
  return std::max(*project->second->began + kPatience - EventLoop::now(), Seconds());
}

void Projects::look(const std::string& folder, Occasion occasion, std::function<void(Found)> done) {
  expire_later();
  find_root(folder, [=, this, done = std::move(done), kept = keep_code()] {
    const std::optional<std::string> root = folders_.at(folder).root;
    if (!root) return done(nullptr);
    look_at(*root, occasion, done, EventLoop::now());
  });
}

void Projects::find_root(const std::string& folder, Callback then) {
  Folder& place = folders_[folder];
  if (EventLoop::now() < place.valid_until) return then();
  place.waiting.push_back(std::move(then));
  if (place.waiting.size() > 1) return;
  const auto root = std::make_shared<std::optional<std::string>>();
  loop_.in_background(
      [root, folder, copies = setup_.folder.copies()] {
        // A copy has a link to its project's .git.
        if (!real_path(folder).starts_with(real_path(copies) + "/")) *root = find_work_tree(folder);
      },
      [this, root, folder](const std::exception_ptr& /*error*/) {
        Folder& found = folders_.at(folder);
        found.root = *root;
        found.valid_until = EventLoop::now() + kRootLasts;
        for (const Callback& waiting : std::exchange(found.waiting, {})) waiting();
      });
}

void Projects::look_at(const std::string& root, Occasion occasion, std::function<void(Found)> done,
                       Time asked_at) {
  std::shared_ptr<Project>& project = projects_[root];
  if (!project) project = std::make_shared<Project>();
  // A look that began after the question answers it, so a file that keeps changing starves nobody.
  if (!project->began && project->code && project->looked_at >= asked_at &&
      (occasion == Occasion::start || project->has_all_configs))
    return done(project->code);
  if (project->began) {
    project->later.emplace_back(
        [=, this, kept = keep_code()] { look_at(root, occasion, done, asked_at); });
    return;
  }
  if (is_fresh(*project, occasion)) return done(project->code);
  if (EventLoop::now() < project->rest_until)
    return done(std::make_shared<Code>(
        Code{.root = root, .problem = "its work tree has changed, and is slow to list"}));
  store(root, occasion, std::move(done));
}

void Projects::store(const std::string& root, Occasion occasion, std::function<void(Found)> done) {
  const std::shared_ptr<Project> project = projects_.at(root);
  const bool takes_all_configs = occasion == Occasion::submission || !project->code;
  const auto code = std::make_shared<Code>(Code{.root = root});
  const auto time_to_list = std::make_shared<Seconds>();
  project->began = EventLoop::now();
  loop_.in_background(
      [=, store = store_, fsync = setup_.settings.fsync, began = *project->began] {
        project->watch.forget();
        *time_to_list = kPatience;
        SourceFiles sources = store.list(root);
        *time_to_list = EventLoop::now() - began;
        project->has_all_configs = true;
        for (const std::string& config : std::set(sources.new_configs)) {
          if (takes_all_configs || project->new_configs.contains(config)) continue;
          sources.files.erase(config);
          sources.new_configs.erase(config);
          project->has_all_configs = false;
        }
        project->new_configs = sources.new_configs;
        project->watch.watch(root, sources);
        *code = store.store(root, sources, fsync);
      },
      [=, done = std::move(done), kept = keep_code()](const std::exception_ptr& error) {
        const Time now = EventLoop::now();
        code->problem = what_of(error);
        project->code = code;
        project->looked_at = *project->began;
        project->began.reset();
        project->valid_until =
            now + std::max(kCodeLastsAtLeast,
                           *time_to_list * (error ? kRestPerTimeToList : kLastsPerTimeToList));
        if (*time_to_list > kPatience)
          project->rest_until = now + (*time_to_list * kRestPerTimeToList);
        const std::vector<Callback> later = std::exchange(project->later, {});
        done(code);
        for (const Callback& waiting : later) waiting();
      });
}

// A watch takes from limits that editors need too.
void Projects::expire_later() {
  if (expiry_timer_.is_set()) return;
  expiry_timer_.set(kKeptIdle, [this] {
    const Time idle_since = EventLoop::now() - kKeptIdle;
    std::erase_if(folders_, [&](const auto& entry) {
      return entry.second.waiting.empty() && entry.second.valid_until < idle_since;
    });
    for (auto& [root, project] : projects_) {
      if (project->began || project->valid_until >= idle_since) continue;
      project->watch = {};
    }
    if (!folders_.empty()) expire_later();
  });
}

void Projects::prune(const std::function<std::vector<std::string>()>& ids,
                     const Callback& on_done) {
  if (code_holders_.use_count() > 1) return;
  const auto lock = std::make_shared<Fd>(store_.try_to_lock());
  if (!*lock) return;
  for (auto& [root, project] : projects_) project->valid_until = project->rest_until = {};
  loop_.in_background(
      [store = store_, lock, kept = ids()] {
        const Fd held = std::move(*lock);
        store.prune(kept);
      },
      [on_done, kept = keep_code()](const std::exception_ptr& error) {
        if (error) log("cannot remove code that no job needs: {}", what_of(error));
        on_done();
      });
}

}  // namespace gpuherd
