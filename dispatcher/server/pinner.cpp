#include "gpuherd/dispatcher/server/pinner.hpp"

#include "gpuherd/code/frozen_copy.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/images.hpp"

namespace gpuherd {

struct Pinner::Gathering {
  Pins pins;
  Done done;
  std::size_t looks = 0;
  bool is_taking = false;
  std::string refusal;
  std::shared_ptr<const void> kept;
  std::unique_ptr<Timer> patience;

  void end_if_complete() {
    if (looks > 0 || is_taking || !done) return;
    std::ranges::sort(pins.codes, {}, &Pins::OfFolder::folder);
    std::exchange(done, {})(std::move(pins), refusal);
    kept.reset();
    if (patience) patience->cancel();
  }
};

std::string Pinner::Wanted::describe() const {
  return images.empty() ? "taking the snapshot"
                        : "pulling " + join({images.begin(), images.end()}, ", ");
}

namespace {

void for_each_path(KernelWork& kernel, const auto& change) {
  for (PathUse& use : kernel.real_paths) change(use.path);
  for (Argument& argument : kernel.arguments) {
    auto* file = std::get_if<FileArray>(&argument);
    if (file == nullptr) continue;
    change(file->path);
    change(file->to);
  }
}

}  // namespace

// A copy is gone when its job has ended, so what that job submits gets a copy of its own.
void Pinner::leave_copy(Submit& request) const {
  const std::optional<std::string> root = request.submitter.environment.get("GPUHERD_SNAPSHOT");
  const std::optional<CopyManifest> copy =
      root && !request.foreground ? FrozenCopy::around(real_path(setup_.folder.copies()), *root)
                                  : std::nullopt;
  if (!copy) return;
  if (StandIns::left_in(*copy))
    fail(
        "a job on a host that does not share its folder cannot queue others, whose files would not "
        "come back; use `gpuherd run` for one command");
  // The job has come from another queue.
  if (!copy->code.id.empty() && copy->store != setup_.code_store())
    CodeStore(setup_.code_store()).unpack(CodeStore(copy->store).pack(copy->code.id));
  const auto restore = [prefix = copy->prefix()](std::string& text) {
    text = without_prefix(std::move(text), prefix);
  };
  Environment& variables = request.submitter.environment;
  for (const char* name : {"GPUHERD_SNAPSHOT", "GPUHERD_PROJECT"}) variables.unset(name);
  std::ranges::for_each(variables.entries, restore);
  for (JobGroup& group : request.submission.groups) restore(group.terms.on_end.folder);
  for (JobSpec& job : request.submission.jobs) {
    restore(job.on_end.folder);
    auto* work = std::get_if<CommandWork>(&job.work);
    if (work == nullptr) {
      for_each_path(std::get<KernelWork>(job.work), restore);
      continue;
    }
    if (!copy->code.id.empty() && work->folder.starts_with(*root) &&
        work->snapshot.value_or(true) && !work->code) {
      work->snapshot = true;
      work->code = copy->code;
    }
    for (std::string* text : {&work->folder, &work->log}) restore(*text);
    for (auto* texts : {&work->arguments, &work->variables.entries, &work->mounts})
      std::ranges::for_each(*texts, restore);
    if (!work->call) continue;
    for (std::string* text : {&work->call->function, &work->call->init, &work->call->kwargs})
      restore(*text);
  }
}

Pinner::Wanted Pinner::wanted_by(Submit& request) const {
  leave_copy(request);
  // In the foreground it runs in its submitter's copy, which outlasts it.
  const bool is_in_copy = request.submitter.environment.get("GPUHERD_SNAPSHOT").has_value();
  Wanted wanted;
  const CommandWork* before = nullptr;
  for (JobSpec& job : request.submission.jobs) {
    auto* work = std::get_if<CommandWork>(&job.work);
    if (work == nullptr || work->on_behalf_of) continue;
    if (is_in_copy && request.foreground) work->snapshot.reset();
    if (setup_.settings.snapshot && !work->snapshot && !work->gives_way && !is_in_copy)
      work->snapshot = true;
    if (!work->container.empty() && !work->image) wanted.images.insert(work->container);
    if (work->runs_snapshot() && !work->code) wanted.plan.add(job);
    const bool is_as_before =
        before != nullptr && before->folder == work->folder && before->snapshot == work->snapshot;
    if (work->code || is_as_before) continue;
    (work->runs_snapshot() ? wanted.frozen : wanted.recorded).insert(work->folder);
    before = work;
  }
  for (const std::string& folder : wanted.frozen) wanted.recorded.erase(folder);
  if (!wanted.images.empty()) wanted.submitter = request.submitter.environment;
  return wanted;
}

Pinner::Wanted Pinner::wanted_by(const JobEdit& edit, const JobRanges& jobs) const {
  Wanted wanted;
  if (!edit.renews_code() && !edit.has_term("container")) return wanted;
  for (const JobRange& range : jobs) {
    for (const JobId id : store_.jobs().ids_within(range, range.size())) {
      JobSpec job = store_.spec(id);
      edit.apply_to(job);
      const auto* work = std::get_if<CommandWork>(&job.work);
      if (work == nullptr) continue;
      if (edit.renews_code() && work->runs_snapshot()) {
        wanted.frozen.insert(work->folder);
        wanted.plan.add(job);
      }
      if (edit.has_term("container") && !work->container.empty() &&
          wanted.images.insert(work->container).second)
        wanted.submitter = store_.submission_of(id)->submitter.environment;
    }
  }
  return wanted;
}

Pins Pinner::take(const Setup& setup, const Wanted& wanted) {
  const CodeStore store(setup.code_store());
  Pins pins;
  std::map<std::string, Code> by_root;
  std::set<std::string> folders = wanted.frozen;
  folders.insert(wanted.recorded.begin(), wanted.recorded.end());
  for (const std::string& folder : folders) {
    const bool is_frozen = wanted.frozen.contains(folder);
    try {
      const std::optional<std::string> work_tree = find_work_tree(folder);
      if (!work_tree && !is_frozen) continue;
      const std::string root = work_tree.value_or(real_path(folder));
      if (root == "/") fail("that is the whole machine");
      if (!by_root.contains(root))
        by_root[root] =
            store.store(root, is_frozen ? wanted.plan.sources_of(store, root) : store.list(root),
                        setup.settings.fsync);
      pins.codes.push_back({folder, by_root[root]});
    } catch (const Error& error) {
      if (is_frozen) fail("cannot take a snapshot of {}: {}", folder, error.what());
    }
  }
  for (const std::string& name : wanted.images)
    pins.images.push_back(
        pull_image(name, setup.settings.container_engine, wanted.submitter, setup.image_folder()));
  return pins;
}

void Pinner::pin(Wanted wanted, Done done) {
  const auto gathering = std::make_shared<Gathering>(
      Gathering{.done = std::move(done), .looks = 1, .kept = projects_.keep_code()});
  Seconds patience{};
  for (const std::string& folder : std::exchange(wanted.recorded, {})) {
    patience = std::max(patience, projects_.patience_for(folder));
    ++gathering->looks;
    projects_.look(folder, Projects::Occasion::submission, [gathering, folder](const auto& code) {
      if (gathering->looks == 0) return;
      if (code && !code->id.empty()) gathering->pins.codes.push_back({folder, *code});
      --gathering->looks;
      gathering->end_if_complete();
    });
  }
  if (--gathering->looks > 0) {
    gathering->patience = std::make_unique<Timer>(loop_);
    gathering->patience->set(patience, [&loop = loop_, weak = std::weak_ptr(gathering)] {
      loop.post([late = weak.lock()] {
        late->looks = 0;
        late->end_if_complete();
      });
    });
  }
  gathering->is_taking = !wanted.frozen.empty() || !wanted.images.empty();
  if (!gathering->is_taking) return gathering->end_if_complete();
  const auto taken = std::make_shared<Pins>();
  loop_.in_background(
      [taken, setup = setup_, wanted = std::move(wanted)] { *taken = take(setup, wanted); },
      [taken, gathering](const std::exception_ptr& error) {
        std::ranges::move(taken->codes, std::back_inserter(gathering->pins.codes));
        gathering->pins.images = std::move(taken->images);
        gathering->refusal = what_of(error);
        gathering->is_taking = false;
        gathering->end_if_complete();
      });
}

}  // namespace gpuherd
