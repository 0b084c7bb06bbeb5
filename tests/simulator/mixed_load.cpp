#include "simulator/mixed_load.hpp"

#include <algorithm>
#include <map>
#include <random>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"
#include "simulator/nodes.hpp"

namespace gpuherd::simulation {
namespace {

struct InventedJob {
  std::size_t kind = 0;
  Seconds arrival{};
  Seconds length{};
  Seconds start{};
};

std::vector<InventedJob> invent_jobs(const MixedLoad& load, std::uint32_t seed) {
  std::mt19937 random(seed);
  const auto fraction = [&] { return static_cast<double>(random()) / std::mt19937::max(); };
  std::vector<InventedJob> jobs;
  for (std::size_t kind = 0; kind < load.kinds.size(); ++kind) {
    for (int i = 0; i < load.kinds[kind].count; ++i)
      jobs.push_back({kind, Seconds(3600 * load.hours_of_arrivals * fraction()),
                      Seconds(60 * load.kinds[kind].minutes * (0.5 + fraction()))});
  }
  std::ranges::sort(jobs, {}, &InventedJob::arrival);
  for (std::size_t job = 0; job < jobs.size(); ++job)
    jobs[job].arrival = jobs[job - (job % load.jobs_per_file)].arrival;
  return jobs;
}

ResourceRequest request_of(const MixedLoad::Kind& kind) {
  ResourceRequest request{.devices = kind.gpus};
  if (kind.gib) request.memory = *kind.gib * kGiB;
  if (kind.has_timeout) request.limit = Seconds(120 * kind.minutes);
  return request;
}

// Notes when each job starts, and returns when the last has ended.
Seconds play(const MixedLoad& load, std::vector<InventedJob>& jobs, bool plans_ahead) {
  Scheduler scheduler({.plans_ahead = plans_ahead});
  scheduler.set_node(kLocalNode, node_with(cards_of(load.cards_gib)));
  JobQueue queue(scheduler, {});

  std::multimap<Seconds, AttemptId> ends;
  Seconds now{};
  for (JobId next; next.value < jobs.size() || !ends.empty();) {
    const bool arrives = next.value < jobs.size() &&
                         (ends.empty() || jobs[next.value].arrival < ends.begin()->first);
    now = arrives ? jobs[next.value].arrival : ends.begin()->first;
    const Moment moment{std::chrono::duration_cast<Time>(now)};
    if (arrives) {
      const ResourceRequest request = request_of(load.kinds[jobs[next.value].kind]);
      ++next;
      queue.apply(Admitted{{next.value}, next, {request}}, moment);
      queue.apply(Released{next}, moment);
      if (next.value < jobs.size() && jobs[next.value].arrival == now) continue;
    } else {
      queue.apply(AttemptEnded{ends.extract(ends.begin()).mapped()}, moment);
    }
    Effects effects;
    queue.decide(moment, effects);
    queue.take_changes();
    for (const JobEffect& start : effects.once_stored) {
      InventedJob& job = jobs[start.job.value - 1];
      job.start = now;
      ends.emplace(now + job.length, start.attempt);
    }
  }
  if (queue.unfinished_jobs() > 0) throw std::logic_error(load.name + ": a job never starts");
  return now;
}

}  // namespace

MixedLoad::Outcome MixedLoad::run(bool plans_ahead, std::uint32_t seeds) const {
  Outcome outcome{.wait_minutes = std::vector<double>(kinds.size())};
  for (std::uint32_t seed = 1; seed <= seeds; ++seed) {
    std::vector<InventedJob> jobs = invent_jobs(*this, seed);
    outcome.hours += play(*this, jobs, plans_ahead).count() / 3600 / seeds;
    for (const InventedJob& job : jobs) {
      const double minutes = (job.start - job.arrival).count() / 60 / seeds;
      outcome.wait_minutes[job.kind] += minutes / kinds[job.kind].count;
      outcome.mean_wait_minutes += minutes / static_cast<double>(jobs.size());
    }
  }
  return outcome;
}

std::vector<MixedLoad> mixed_loads() {
  return {
      {"two large and two small cards",
       {80, 80, 16, 16},
       {{"2 GiB", 150, 30, 1, 2}, {"79 GiB", 24, 60, 1, 79}},
       24},
      {"shared and whole cards",
       {40, 40, 40, 40},
       {{"4 GiB", 200, 30, 1, 4}, {"whole", 40, 60, 1, {}}},
       24,
       12},
      {"wide jobs and short ones",
       {80, 80, 80, 80},
       {{"4 GPUs", 6, 60, 4, {}, true},
        {"long", 12, 120, 1, {}, true},
        {"short", 300, 5, 1, {}, true}},
       24},
  };
}

}  // namespace gpuherd::simulation
