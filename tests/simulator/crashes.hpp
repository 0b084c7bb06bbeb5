// Drives the real queue, scheduler, arbiter and store through fake runners. After any event the
// dispatcher may crash, its disk may fill, and a message may come late or twice.
#pragma once

#include <cstdint>
#include <string>

namespace gpuherd::simulation {

struct CrashCounts {
  std::uint64_t events = 0;
  std::uint64_t jobs = 0;
  std::uint64_t jobs_done = 0;
  std::uint64_t crashes = 0;
  std::uint64_t full_disks = 0;
  std::uint64_t refusals = 0;
  std::uint64_t suspensions = 0;
  std::uint64_t grants = 0;
  std::uint64_t warm_starts = 0;
};

// One life of a queue in `folder`: trouble for some thousand events, then calm until every job has
// ended. Adds to `counts`. Throws a std::logic_error that says which promise was broken.
void simulate_crashes(std::uint32_t seed, const std::string& folder, CrashCounts& counts);

}  // namespace gpuherd::simulation
