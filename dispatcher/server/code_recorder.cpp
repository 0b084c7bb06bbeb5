#include "gpuherd/dispatcher/server/code_recorder.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kMostComparisons = 1000;

// Jobs write config files too, so a new one is no news.
std::string list_of(const std::vector<CodeStore::Change>& changes) {
  constexpr std::size_t kMostListed = 5;
  std::vector<std::string> paths;
  for (const CodeStore::Change& change : changes) {
    if (change.kind != 'A' || !is_config(change.path)) paths.push_back(shortened(change.path, 100));
  }
  const std::size_t all = paths.size();
  paths.resize(std::min(all, kMostListed));
  return join(paths, ", ") +
         (all > kMostListed ? fmt::format(" and {} more", all - kMostListed) : "");
}

}  // namespace

bool CodeRecorder::record(AttemptId attempt, const std::optional<Code>& submitted,
                          const Projects::Found& code) {
  if (!code) return true;
  AttemptProgressed news{.attempt = attempt, .code = code};
  if (submitted && !submitted->id.empty() && !code->id.empty() && submitted->id != code->id) {
    const auto files = changed_files_.find({submitted->id, code->id});
    if (files == changed_files_.end()) return false;
    if (!files->second.empty())
      news.warnings.push_back("ran code that had changed since it was submitted: " + files->second);
  }
  events_.report(std::move(news));
  return true;
}

void CodeRecorder::foresee(AttemptId attempt, JobDescription& job) {
  const auto* work = std::get_if<CommandWork>(&job.spec.work);
  if (work == nullptr || work->on_behalf_of) {
    job.has_code_recorded = true;
  } else if (work->runs_snapshot() && work->code) {
    job.has_code_recorded = record(attempt, std::nullopt, std::make_shared<Code>(*work->code));
  } else if (const auto code = projects_.known(work->folder, Projects::Occasion::start)) {
    job.has_code_recorded = record(attempt, work->code, *code);
  }
}

void CodeRecorder::start(AttemptId attempt, const Start& order, JobDescription job) {
  if (job.has_code_recorded) return inner_().start(attempt, order, std::move(job));
  const auto& work = std::get<CommandWork>(job.spec.work);
  const std::string folder = work.folder;
  const std::optional<Code> submitted = work.code;
  Waiting& waiting =
      waiting_[attempt.work] = {attempt, order, std::move(job), std::make_unique<Timer>(loop_)};
  waiting.patience->set(projects_.patience_for(folder), [=, this] {
    events_.report(AttemptProgressed{
        .attempt = attempt,
        .code = std::make_shared<Code>(Code{.problem = "its work tree was too slow to store"})});
    loop_.post([=, this] { go_on(attempt); });
  });
  projects_.look(folder, Projects::Occasion::start, [=, this](const Projects::Found& code) {
    // A job that has started meanwhile ran this code only if nothing has changed since.
    if (!waiting_.contains(attempt.work) && code && !projects_.is_current(*code)) return;
    if (record(attempt, submitted, code)) return go_on(attempt);
    compare({submitted->id, code->id}, [=, this, kept = projects_.keep_code()] {
      record(attempt, submitted, code);
      go_on(attempt);
    });
  });
}

void CodeRecorder::compare(const Step& step, Callback then) {
  const auto files = std::make_shared<std::string>();
  loop_.in_background(
      [=, store = store_] { *files = list_of(store.changes(step.first, step.second)); },
      [=, this, then = std::move(then)](const std::exception_ptr& error) {
        if (changed_files_.size() >= kMostComparisons) changed_files_.clear();
        changed_files_[step] = error ? "see `gpuherd diff`" : *files;
        then();
      });
}

void CodeRecorder::go_on(AttemptId attempt) {
  const auto found = waiting_.find(attempt.work);
  if (found == waiting_.end() || found->second.attempt != attempt) return;
  Waiting waiting = std::move(waiting_.extract(found).mapped());
  try {
    inner_().start(attempt, waiting.order, std::move(waiting.job));
  } catch (const Error& error) {
    events_.report(AttemptEnded{attempt, JobState::failed, error.what()});
  }
}

void CodeRecorder::stop(AttemptId attempt) {
  waiting_.erase(attempt.work);
  inner_().stop(attempt);
}

void CodeRecorder::move(AttemptId attempt, const Move& order) {
  go_on(attempt);
  inner_().move(attempt, order);
}

}  // namespace gpuherd
