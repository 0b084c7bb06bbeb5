// The real scheduler on simulated devices. Only the cost of its decisions is real time.
#include "gpuherd/common/text/strings.hpp"
#include "measure.hpp"
#include "simulator/simulator.hpp"

namespace {

using namespace gpuherd;
using namespace gpuherd::simulation;

constexpr int kJobsPerRound = 500;

// The queue is topped up, so that it stays at its depth.
double microseconds_per_kernel_job(std::uint64_t depth) {
  Simulator simulator(scenarios()[0].cards);
  return 1e6 / kJobsPerRound * bench::median_of(21, [&] {
           while (simulator.scheduler().unfinished_jobs() < depth) simulator.submit(10'000);
           while (simulator.scheduler().unfinished_jobs() > depth - kJobsPerRound)
             simulator.run_until(simulator.now() + 20e-6);
         });
}

double microseconds_per_command(std::uint64_t depth) {
  Scheduler scheduler(std::vector<DeviceSpec>(4, {"", 1, 80 * kGiB}), {});
  JobId last;
  return 1e6 / kJobsPerRound * bench::median_of(21, [&] {
           while (scheduler.unfinished_jobs() < depth) {
             scheduler.add(
                 ++last,
                 {CommandRequest{{0, 1, 2, 3}, false, 1, (1 + (last.value % 3)) * 20 * kGiB}});
             scheduler.release(last, {});
           }
           while (scheduler.unfinished_jobs() > depth - kJobsPerRound) {
             for (const Decision& decision : scheduler.decide({})) {
               const auto* start = std::get_if<StartCommand>(&decision);
               if (start != nullptr)
                 scheduler.on_attempt_ended({start->job, start->attempt}, JobState::succeeded, "");
             }
           }
         });
}

}  // namespace

int main() {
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
