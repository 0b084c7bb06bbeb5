// Every rank sends rank 0 a report that is too large to leave unless it is received, and ends.

#include "gpuherd/cluster/world.hpp"
#include "gpuherd/common/limits.hpp"

int main() try {
  using namespace gpuherd;
  World world;
  world.send(0, JobReport{.reason = std::string(4 * kMiB, 'x')});
  world.finish(0, [](const gpuherd::AgentMessage& /*message*/) {});
} catch (const std::exception&) {
  return 1;
}
