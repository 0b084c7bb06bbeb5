#include "simulator/clients.hpp"

#include "gpuherd/common/error.hpp"
#include "gpuherd/model/jobs/built_in.hpp"
#include "gpuherd/model/jobs/submission_checks.hpp"

namespace gpuherd::simulation {
namespace {

// Gives `confirmed` the answer, unless the request is refused.
template <class Confirmed>
void ask(FakeDispatcher& dispatcher, Sliced<JobRanges> request, Confirmed confirmed) {
  dispatcher.loop.slices().run(std::move(request), [confirmed](Sliced<JobRanges>& work) {
    try {
      confirmed(work.take());
    } catch (const Error&) {
      return;
    }
  });
}

}  // namespace

void Clients::ask_anything(FakeDispatcher& dispatcher) {
  if (accepted_.empty() || world_.one_in(2)) return submit(dispatcher);
  const std::uint64_t end = dispatcher.store.next_id().value;
  const std::uint64_t first = end - 1 - world_.below(std::min<std::uint64_t>(end - 1, 50));
  const JobRange jobs{{first}, {first + world_.below(12)}};
  if (world_.one_in(8)) return clean(dispatcher, jobs);
  if (world_.one_in(5)) return suspend(dispatcher, {jobs.first, {end}});
  if (world_.one_in(4)) return set_held(dispatcher, jobs, world_.one_in(2));
  if (world_.one_in(4)) return update(dispatcher, jobs, any_edit({end}));
  world_.one_in(2) ? cancel(dispatcher, jobs) : retry(dispatcher, jobs);
}

JobEdit Clients::any_edit(JobId end) {
  JobEdit edit;
  if (world_.one_in(2)) edit.priority = world_.below(3);
  if (world_.one_in(2)) edit.set("memory", world_.below(7) * kGiB);
  if (world_.one_in(4)) edit.set("cpus", static_cast<std::int64_t>(world_.below(kCores + 1)));
  if (world_.one_in(4)) edit.retries = world_.below(3);
  // It may close a cycle, and must be refused then.
  if (world_.one_in(3))
    (world_.one_in(2) ? edit.after : edit.after_any)
        .emplace_back(std::to_string(end.value - 1 -
                                     world_.below(std::min<std::uint64_t>(end.value - 1, 50))));
  return edit;
}

void Clients::update(FakeDispatcher& dispatcher, JobRange jobs, const JobEdit& edit) {
  const JobId awaited{edit.after.empty() ? 0 : std::stoull(std::get<std::string>(edit.after[0]))};
  ask(dispatcher, dispatcher.edits.update({{jobs}, edit, world_.one_in(4)}),
      [this, awaited](const JobRanges& changed) {
        for (TrueJob* earlier : known_among({{awaited, awaited}})) {
          for (TrueJob* job : known_among(changed)) job->after.push_back(earlier);
        }
      });
}

void Clients::set_held(FakeDispatcher& dispatcher, JobRange jobs, bool held) {
  if (!held) {
    ++releases_asked_;
    for (TrueJob* job : known_among({jobs})) job->hold_confirmed = false;
    for (auto& [id, process] : world_.processes) {
      if (jobs.contains(id)) process.held_after_move = UINT32_MAX;
    }
  }
  ask(dispatcher, dispatcher.loop.set_held({jobs}, held),
      [this, held, asked_at = now_, releases = releases_asked_](const JobRanges& chosen) {
        if (!held || releases != releases_asked_) return;
        for (TrueJob* job : known_among(chosen))
          job->hold_confirmed |= job->requeued_at <= asked_at;
      });
}

void Clients::suspend(FakeDispatcher& dispatcher, JobRange jobs) {
  ask(dispatcher, dispatcher.loop.suspend({jobs}),
      [this, &loop = dispatcher.loop, releases = releases_asked_](const JobRanges& chosen) {
        // An earlier release may still be under way, and is then waited for.
        if (releases != releases_asked_) return;
        for (auto& [id, process] : world_.processes) {
          if (any_contains(chosen, id))
            process.held_after_move = loop.queue().jobs().find(id)->attempt->moves;
        }
      });
}

JobSpec Clients::any_job() {
  JobSpec job{.name = world_.one_in(2) ? "step" : "other",
              .work = KernelWork{std::string(kSquareRoot)},
              .priority = static_cast<std::int32_t>(world_.below(3)),
              .retries = static_cast<std::uint32_t>(world_.below(3))};
  if (world_.one_in(4)) return job;
  CommandWork command{.gpus = static_cast<std::uint32_t>(world_.below(kCards))};
  if (world_.one_in(2)) command.memory = (1 + world_.below(6)) * kGiB;
  if (world_.one_in(4))
    command.host = {static_cast<std::uint32_t>(world_.below(kCores + 1)), world_.below(4) * kGiB};
  command.preemptible = command.gpus == 1 && world_.one_in(2);
  if (world_.one_in(3)) {
    // Calls that are alike, so that they share processes.
    command = {.memory = world_.one_in(2) ? std::optional(2 * kGiB) : std::nullopt,
               .call = PythonCall{"model:train"}};
  }
  if (world_.one_in(3)) job.timeout = std::chrono::seconds(1 + world_.below(100));
  job.held = world_.one_in(20);
  job.work = command;
  return job;
}

void Clients::add_dependency(Sent& sent, std::size_t position) {
  std::vector<Dependency>& after = sent.request.submission.jobs[position].after;
  std::vector<TrueJob*>& awaited = sent.jobs[position]->after;
  if (world_.one_in(2) && position + 1 < sent.jobs.size()) {
    // On later jobs, which is the harder order.
    const std::size_t first = position + 1 + world_.below(sent.jobs.size() - position - 1);
    const std::size_t last = first + world_.below(sent.jobs.size() - first);
    after.emplace_back(Siblings{first, last});
    for (std::size_t sibling = first; sibling <= last; ++sibling)
      awaited.push_back(sent.jobs[sibling]);
  } else if (!accepted_.empty()) {
    const Sent& earlier =
        accepted_[accepted_.size() - 1 - world_.below(std::min<std::size_t>(accepted_.size(), 4))];
    if (world_.one_in(3)) {
      after.emplace_back(std::string("step"));
    } else if (world_.one_in(2)) {
      after.emplace_back(earlier.request.submission.groups[0].name);
      // Kernel jobs are all alike here, so a later one may have replaced them.
      for (std::size_t job = 0; job < earlier.jobs.size(); ++job) {
        if (std::holds_alternative<CommandWork>(earlier.request.submission.jobs[job].work))
          awaited.push_back(earlier.jobs[job]);
      }
    } else {
      awaited.push_back(*world_.any_of(earlier.jobs));
      after.emplace_back(std::to_string(awaited.back()->id.value));
    }
  }
}

void Clients::submit(FakeDispatcher& dispatcher) {
  Sent& sent = unanswered_.emplace_back();
  sent.request.token = fmt::format("token-{}", world_.jobs.size());
  Submission& submission = sent.request.submission;
  submission.jobs.resize(1 + world_.below(10));
  submission.groups = {{"group-" + sent.request.token, submission.jobs.size()}};
  for (JobSpec& job : submission.jobs) sent.jobs.push_back(&world_.invent(job = any_job()));
  SweepTerms& terms = submission.groups[0].terms;
  if (world_.one_in(4)) terms.max_running = static_cast<std::uint32_t>(1 + world_.below(3));
  if (world_.one_in(8)) terms.max_failures = static_cast<std::uint32_t>(1 + world_.below(2));
  for (std::size_t position = 0; position < sent.jobs.size(); ++position) {
    JobSpec& job = submission.jobs[position];
    sent.jobs[position]->sweep = sent.jobs[0];
    sent.jobs[position]->max_running = terms.max_running;
    while (world_.one_in(4)) add_dependency(sent, position);
    if (!world_.one_in(5)) continue;
    job.after_any = std::exchange(job.after, {});
    sent.jobs[position]->after.clear();
  }
  check_shape(sent.request);
  send(dispatcher, std::prev(unanswered_.end()));
}

void Clients::reconnect(FakeDispatcher& dispatcher) {
  for (auto sent = unanswered_.begin(); sent != unanswered_.end();) send(dispatcher, sent++);
}

void Clients::send(FakeDispatcher& dispatcher, std::list<Sent>::iterator sent) {
  const auto on_answer = [this, &store = dispatcher.store, sent](Sliced<JobRange>& work) {
    try {
      JobId id = work.take().first;
      for (TrueJob* job : sent->jobs) world_.give_id(*job, {id.value++});
      counts_.jobs += sent->jobs.size();
      accepted_.push_back(std::move(*sent));
    } catch (const Error&) {
      ++counts_.refusals;
      require(!store.find_submission(sent->request.token), "a refused submission is stored");
      for (TrueJob* job : sent->jobs) {
        require(job->id == JobId{}, "job {} has run, and is refused", job->id.value);
        job->refused = true;
      }
    }
    unanswered_.erase(sent);
  };
  dispatcher.loop.slices().run(
      dispatcher.admission.submit({sent->request.token}, std::make_shared<Submit>(sent->request)),
      on_answer);
}

std::vector<TrueJob*> Clients::known_among(const JobRanges& jobs) const {
  std::vector<TrueJob*> known;
  for (const JobRange& range : jobs) {
    for (auto job = world_.by_id.lower_bound(range.first);
         job != world_.by_id.upper_bound(range.last); ++job)
      known.push_back(job->second);
  }
  return known;
}

void Clients::cancel(FakeDispatcher& dispatcher, JobRange jobs) {
  ask(dispatcher, dispatcher.loop.cancel({jobs}, world_.one_in(4)),
      [this, asked_at = now_](const JobRanges& chosen) {
        for (TrueJob* job : known_among(chosen))
          job->cancel_confirmed |= job->requeued_at <= asked_at;
      });
}

void Clients::retry(FakeDispatcher& dispatcher, JobRange jobs) {
  ask(dispatcher,
      dispatcher.edits.retry(
          {{jobs},
           world_.one_in(3) ? std::optional(any_edit(dispatcher.store.next_id())) : std::nullopt}),
      [this](const JobRanges& chosen) {
        for (TrueJob* job : known_among(chosen)) job->end_undone_by_retry = job->end_before_requeue;
      });
}

void Clients::clean(FakeDispatcher& dispatcher, JobRange jobs) {
  // Jobs that have no id yet may turn out to be among them.
  for (const Sent& sent : unanswered_) {
    for (TrueJob* job : sent.jobs) job->may_be_cleaned = true;
  }
  jobs.last = std::min(jobs.last, {dispatcher.store.next_id().value - 1});
  for (TrueJob* job : known_among({jobs})) job->may_be_cleaned = true;
  ask(dispatcher,
      dispatcher.history.clean(dispatcher.store.visible({jobs}), [] { return JobRanges(); }),
      [](const JobRanges& /*removed*/) {});
}

void Clients::on_change(const JobChange& change, std::int64_t now) {
  now_ = now;
  for (TrueJob* job : known_among({{change.job, change.job}})) {
    require(change.status.state != JobState::succeeded || job->work_done,
            "job {} has succeeded without doing its work", change.job.value);
    if (is_finished(change.from)) {
      job->cancel_confirmed = job->hold_confirmed = false;
      job->requeued_at = now;
      job->end_before_requeue = world_.last_seen[change.job].finished_at;
    }
  }
  world_.last_seen[change.job] = change.status;
}

}  // namespace gpuherd::simulation
