#include "gpuherd/hosts/agent/preparation.hpp"

#include <sys/statvfs.h>
#include <unistd.h>

#include "gpuherd/code/stand_ins.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/hosts/guest_job.hpp"
#include "gpuherd/hosts/own_data.hpp"
#include "gpuherd/model/jobs/images.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {
namespace {

// Only where it stands as a whole path, or as the start of one.
void replace_path(std::string& text, const std::string& from, const std::string& to) {
  constexpr std::string_view kAround = " \t\n:;,=|&<>()[]{}'\"";
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos;) {
    const std::size_t end = at + from.size();
    const bool is_whole =
        (at == 0 || kAround.find(text[at - 1]) != std::string::npos) &&
        (end == text.size() || text[end] == '/' || kAround.find(text[end]) != std::string::npos);
    if (is_whole) text.replace(at, from.size(), to);
    at += is_whole ? to.size() : 1;
  }
}

void replace_root(CommandWork& work, const std::string& from, const std::string& to) {
  const auto replace = [&](std::string& text) { replace_path(text, from, to); };
  replace(work.folder);
  for (auto* texts : {&work.arguments, &work.variables.entries, &work.mounts})
    std::ranges::for_each(*texts, replace);
  if (!work.call) return;
  for (std::string* text : {&work.call->function, &work.call->init, &work.call->kwargs})
    replace(*text);
}

// Root can read a stand-in, which then shows only in its time of access.
void check_stand_ins_can_tell(const Journey& journey, const std::string& state) {
  const auto is_unreadable = [](const WayBack::StandIn& one) {
    return !one.is_folder && !one.contents;
  };
  if (struct statvfs disk{}; geteuid() == 0 && statvfs(state.c_str(), &disk) == 0 &&
                             (disk.f_flag & ST_NOATIME) != 0 &&
                             std::ranges::any_of(journey.stand_ins, is_unreadable))
    fail("{} is mounted with noatime, so root could read missing data unseen; log in as a user",
         state);
}

}  // namespace

Preparation::Preparation(const StateFolder& state, const GuestFolder& folder,
                         Environment environment)
    : state_(state), folder_(folder), environment_(std::move(environment)) {
  // What a job submits is to run on its host, beside it.
  environment_.set("GPUHERD_HOME", state.path());
}

// The host's own folder of that name gives the job its data.
std::string Preparation::root_for(const std::string& root, const std::string& home) const {
  std::string at_home = root;
  if (!home.empty()) replace_path(at_home, home, environment_.get("HOME").value_or(home));
  for (const std::string& twin : {root, at_home}) {
    if (file_exists(twin + "/.")) return real_path(twin);
  }
  return folder_.project_for(root);
}

std::shared_ptr<const std::set<std::string>> Preparation::files_of(const std::string& id) {
  const std::scoped_lock turn(code_turn_);
  if (latest_code_.first != id)
    latest_code_ = {
        id, std::make_shared<std::set<std::string>>(CodeStore(folder_.code_store()).files_of(id))};
  return latest_code_.second;
}

void Preparation::arrive(CommandWork& work, const Journey& journey, const std::string& outbox) {
  const std::string theirs = work.code->root;
  const std::string root = work.code->root = root_for(theirs, journey.home);
  const auto code = files_of(work.code->id);
  for (const WayBack::StandIn& named : journey.named) {
    const std::string name =
        named.path.starts_with(theirs + "/") ? named.path.substr(theirs.size() + 1) : "";
    if (!name.empty() && code->contains(name)) continue;
    const std::string path = name.empty() ? named.path : path_under(root, name);
    const auto sent = std::ranges::find(journey.stand_ins, name, &WayBack::StandIn::path);
    const std::optional<std::string> contents =
        sent != journey.stand_ins.end() ? sent->contents : std::nullopt;
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) {
      // A stand-in cannot be put into a folder that the host has of its own.
      if (contents &&
          (parent_of(path) == root || !file_exists(path_under(root, split(name, '/').front()))))
        continue;
      fail("{} is not there, and data is not copied", named.path);
    }
    // A program is built for its host.
    if (name.empty() || (status.st_mode & S_IXUSR) != 0) continue;
    if (std::cmp_not_equal(status.st_size, named.size) ||
        (contents && read_file(path, kMaxSentFileBytes) != *contents))
      fail("{} is another file there, and data is not copied", named.path);
  }
  std::vector<std::string> hidden = compare_own_data(journey, root, *code);
  check_stand_ins_can_tell(journey, state_.path());
  replace_root(work, theirs, root);
  if (!(work.folder + "/").starts_with(root + "/"))
    fail("its folder {} is reached through a link; submit it from {}", work.folder, theirs);
  work.on_behalf_of->way_back = {outbox, journey.stand_ins, std::move(hidden)};
}

void Preparation::find_image(CommandWork& work, const Environment& variables) {
  const std::scoped_lock turn(image_turn_);
  const std::string wanted = work.image ? work.image->digest : "";
  const auto known = images_.find(work.container);
  if (known == images_.end() || known->second.digest != wanted)
    images_[work.container] =
        pull_image(work.container, load_settings(state_.settings()).container_engine, variables,
                   state_.path() + "/images");
  if (images_[work.container].digest != wanted) fail("{} is another image there", work.container);
  work.image = images_[work.container];
}

Submit Preparation::submission_for(GuestOrder order) {
  const Environment variables =
      order.journey ? as_in_login(order.submitter.environment, environment_)
                    : as_on_node(std::move(order.submitter.environment), environment_);
  Submit request{order.ticket, {variables, order.submitter.umask}, std::move(order.submission)};
  auto* work = std::get_if<CommandWork>(&request.submission.jobs.at(0).work);
  if (work == nullptr) return request;
  const FilePieces::Places files = folder_.files_of(order.ticket);
  if (!work->on_behalf_of) fail("an order does not say whose job it is");
  BatchIdentity& identity = *work->on_behalf_of;
  identity.log = files.log;
  identity.result_file = files.result_file;
  identity.code_store = folder_.code_store();
  // A log of the user's own has no limit.
  if (!work->log.empty()) work->log = files.log;
  if (order.journey) {
    const std::string theirs = work->code->root;
    arrive(*work, *order.journey, files.outbox);
    for (std::string& entry : request.submitter.environment.entries)
      replace_path(entry, theirs, work->code->root);
  }
  if (!work->container.empty()) {
    find_image(*work, variables);
  } else if (const std::string& program = work->arguments.at(0);
             !work->shell && program.find('/') == std::string::npos) {
    Environment all = variables;
    all.set_all(work->variables);
    if (!find_program(program, all, work->folder))
      fail("{} is not in the PATH{}", program, order.journey ? " of a login" : "");
  }
  return request;
}

}  // namespace gpuherd
