// The simulation of crashes, for longer than the tests run it.
#include "simulator/crashes.hpp"

#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include <fmt/core.h>

#include "measure.hpp"

int main(int count, char** arguments) try {
  using namespace gpuherd;
  const std::uint64_t events = count > 1 ? std::stoull(arguments[1]) : 10'000'000;
  auto seed = static_cast<std::uint32_t>(count > 2 ? std::stoul(arguments[2]) : 1);
  const std::string folder =
      std::filesystem::temp_directory_path() / fmt::format("gpuherd-crashes-{}", getpid());
  simulation::CrashCounts counts;
  while (counts.events < events) simulation::simulate_crashes(seed++, folder, counts);
  std::filesystem::remove_all(folder);
  for (const auto& [name, value] : {std::pair("events", counts.events),
                                    {"jobs", counts.jobs},
                                    {"jobs that did their work", counts.jobs_done},
                                    {"crashes", counts.crashes},
                                    {"full disks", counts.full_disks},
                                    {"suspensions", counts.suspensions},
                                    {"grants", counts.grants},
                                    {"calls in a warm process", counts.warm_starts},
                                    {"refused submissions", counts.refusals}})
    bench::report(name, static_cast<double>(value));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
