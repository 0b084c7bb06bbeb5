#include "gpuherd/dispatcher/server/predecessors.hpp"

namespace gpuherd {
namespace {

bool runs_snapshot(const JobSpec& job) {
  const auto* work = std::get_if<CommandWork>(&job.work);
  return work != nullptr && work->runs_snapshot();
}

JobRange range_of(const Dependency& stored) {
  if (const auto* named = std::get_if<Siblings>(&stored)) return {{named->first}, {named->last}};
  return std::get<JobRange>(stored);
}

bool has_run_live_since(std::int64_t time, JobId id, Store& store) {
  const std::vector<StoredJob> found = store.jobs().read({id, id}, 1);
  if (found.empty()) return false;
  // An end that has only just come is not stored yet.
  const std::int64_t end = found[0].status.finished_at;
  return (end == 0 || end >= time) && !runs_snapshot(store.spec(id));
}

}  // namespace

Predecessors predecessors_of(JobId id, const JobSpec& job, Store& store) {
  if (!runs_snapshot(job) || !job.has_dependencies()) return Predecessors::none;
  const std::int64_t submitted_at = store.jobs().read({id, id}, 1).at(0).submitted_at;
  for (const std::vector<Dependency>* list : {&job.after, &job.after_any}) {
    for (const Dependency& dependency : *list) {
      // The ends of a sweep stand for all of it, or each of its followers would read all its jobs.
      const JobRange range = range_of(dependency);
      if (has_run_live_since(submitted_at, range.first, store) ||
          has_run_live_since(submitted_at, range.last, store))
        return Predecessors::live;
    }
  }
  return Predecessors::frozen;
}

}  // namespace gpuherd
