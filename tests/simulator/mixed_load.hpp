#pragma once

// The real queue, with commands of mixed sizes on simulated cards.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gpuherd::simulation {

struct MixedLoad {
  struct Kind {
    std::string name;
    int count = 0;
    double minutes = 0;  // on average; each takes from half to one and a half times that
    std::uint32_t gpus = 1;
    std::optional<std::uint64_t> gib;
    bool has_timeout = false;  // of twice the average
  };

  struct Outcome {
    double hours = 0;                  // until the last job has ended
    double mean_wait_minutes = 0;      // of all jobs
    std::vector<double> wait_minutes;  // the mean of each kind
  };

  std::string name;
  std::vector<std::uint64_t> cards_gib;  // a larger card is a faster one
  std::vector<Kind> kinds;
  double hours_of_arrivals = 0;
  std::size_t jobs_per_file = 1;  // which arrive together

  // The mean over as many seeds. With or without planning ahead, a seed gives the same jobs.
  [[nodiscard]] Outcome run(bool plans_ahead, std::uint32_t seeds) const;
};

std::vector<MixedLoad> mixed_loads();

}  // namespace gpuherd::simulation
