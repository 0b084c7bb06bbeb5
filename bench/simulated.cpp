// The real scheduler on simulated devices. Only the cost of its decisions is real time.
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"
#include "measure.hpp"
#include "simulator/lab.hpp"
#include "simulator/mixed_load.hpp"
#include "simulator/simulator.hpp"

namespace {

using namespace gpuherd;
using namespace gpuherd::simulation;

constexpr int kJobsPerRound = 500;

// The queue is topped up, so that it stays at its depth.
double microseconds_per_kernel_job(std::uint64_t depth) {
  Simulator simulator(scenarios()[0].cards);
  return 1e6 / kJobsPerRound * bench::median_of(21, [&] {
           while (simulator.unfinished_jobs() < depth) simulator.submit(10'000);
           while (simulator.unfinished_jobs() > depth - kJobsPerRound)
             simulator.run_until(simulator.now() + 20e-6);
         });
}

double microseconds_per_command(std::uint64_t depth) {
  Scheduler scheduler;
  scheduler.set_node(kLocalNode, node_with(like_cards(4, 80)));
  JobQueue queue(scheduler, {});
  JobId last;
  Effects effects;
  return 1e6 / kJobsPerRound * bench::median_of(21, [&] {
           while (queue.unfinished_jobs() < depth) {
             const ResourceRequest request{.memory = (1 + ((++last).value % 3)) * 20 * kGiB};
             queue.apply(Admitted{{last.value}, last, {request}}, {});
             queue.apply(Released{last}, {});
           }
           while (queue.unfinished_jobs() > depth - kJobsPerRound) {
             queue.decide({}, effects);
             for (const JobEffect& start : effects.once_stored)
               queue.apply(AttemptEnded{start.attempt}, {});
             queue.take_changes();
           }
         });
}

void report_mixed_load(const MixedLoad& load, bool plans_ahead) {
  const MixedLoad::Outcome outcome = load.run(plans_ahead, 50);
  const std::string prefix = load.name + (plans_ahead ? ", planning: " : ", in order: ");
  bench::report(prefix + "last end, h", outcome.hours);
  bench::report(prefix + "mean wait, min", outcome.mean_wait_minutes);
  for (std::size_t kind = 0; kind < load.kinds.size(); ++kind)
    bench::report(prefix + "wait of " + load.kinds[kind].name + ", min",
                  outcome.wait_minutes[kind]);
}

void report_lab(const std::string& name, LabPlan plan) {
  constexpr int kSeeds = 10;
  LabOutcome worst{.busy = 1};
  for (plan.seed = 1; plan.seed <= kSeeds; ++plan.seed) {
    const LabOutcome month = simulate(plan);
    worst.worst_share_error = std::max(worst.worst_share_error, month.worst_share_error);
    worst.busy = std::min(worst.busy, month.busy);
    worst.mean_wait_of_occasional_user =
        std::max(worst.mean_wait_of_occasional_user, month.mean_wait_of_occasional_user);
  }
  bench::report(name + ": worst share's error, % (target 5)", 100 * worst.worst_share_error);
  bench::report(name + ": cards busy, % (target 98)", 100 * worst.busy);
  bench::report(name + ": an occasional user's wait, min",
                worst.mean_wait_of_occasional_user.count() / 60);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "lab") {
    report_lab("one card each", {.users = twenty_users()});
    report_lab("3% on 2-4 cards", {.users = twenty_users(), .wide = 0.03});
    report_lab("half preemptible", {.users = twenty_users(), .preemptible = 0.5});
    return 0;
  }
  for (const MixedLoad& load : mixed_loads()) {
    report_mixed_load(load, false);
    report_mixed_load(load, true);
  }
  constexpr std::size_t kRoundRobinTiles = 4096;
  for (const Scenario& scenario : scenarios()) {
    const double ideal = scenario.ideal_seconds();
    bench::report(scenario.name + ": gpuherd / ideal", scenario.gpuherd_seconds() / ideal);
    bench::report(scenario.name + ": round-robin / ideal",
                  scenario.dealt_seconds(kRoundRobinTiles) / ideal);
    bench::report(scenario.name + ": even split / ideal",
                  scenario.dealt_seconds(scenario.cards.size()) / ideal);
  }
  for (const std::uint64_t depth : {1000, 10'000, 100'000, 1'000'000}) {
    bench::report(with_commas(depth) + " queued: per kernel job, us",
                  microseconds_per_kernel_job(depth));
    bench::report(with_commas(depth) + " queued: per command, us", microseconds_per_command(depth));
  }
}
