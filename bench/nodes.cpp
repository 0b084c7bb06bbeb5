// The real scheduler on many invented nodes, with a long sweep waiting.
#include "simulator/nodes.hpp"

#include <random>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/scheduler/scheduler.hpp"
#include "measure.hpp"

namespace gpuherd {
namespace {

// In each turn so many jobs end, and as many are placed.
double decisions_a_second(std::uint64_t nodes, std::size_t ends_at_once) {
  constexpr std::uint64_t kJobs = 1'000'000;
  constexpr std::chrono::seconds kLongest{20};
  Scheduler scheduler;
  for (std::uint64_t node = 1; node <= nodes; ++node)
    scheduler.set_node({node}, simulation::node_with(simulation::like_cards(8, 80)));
  for (std::uint64_t job = 1; job <= kJobs; ++job) scheduler.submit({job}, {0, job}, {});

  std::mt19937 chance(nodes);
  std::vector<AllocationId> running;
  std::vector<Decision> decisions;
  std::uint64_t placed = 0;
  const auto start = std::chrono::steady_clock::now();
  while (placed < kJobs && std::chrono::steady_clock::now() < start + kLongest) {
    scheduler.decide({}, decisions);
    std::ignore = scheduler.next_deadline();
    placed += decisions.size();
    for (const Decision& decision : decisions) running.push_back(std::get<Allocate>(decision).id);
    for (std::size_t ended = 0; ended < ends_at_once; ++ended) {
      std::swap(running[chance() % running.size()], running.back());
      scheduler.release(running.back());
      running.pop_back();
    }
  }
  return static_cast<double>(placed) / Seconds(std::chrono::steady_clock::now() - start).count();
}

}  // namespace
}  // namespace gpuherd

int main() try {
  using namespace gpuherd;
  for (const std::uint64_t nodes : {10, 100, 1000})
    bench::report(with_commas(nodes) + " nodes of 8 cards, one end a turn: decisions a second",
                  decisions_a_second(nodes, 1));
  bench::report("1,000 nodes of 8 cards, 16 ends a turn: decisions a second",
                decisions_a_second(1000, 16));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
