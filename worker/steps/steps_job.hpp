#pragma once

#include <deque>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/worker/kernel_library.hpp"
#include "gpuherd/worker/mover.hpp"
#include "gpuherd/worker/tile.hpp"

namespace gpuherd {

// An order for steps, with everything that it names looked up.
struct StepsJob {
  struct Kernels {
    KernelLibrary::Found used;
    KernelLibrary::Found unsplit;  // for `verify`
  };

  RunTile order;
  std::vector<Kernels> kernels;         // by step
  std::vector<Tile::Binding> bindings;  // by array
  std::shared_ptr<SharedObject> table;  // the team's

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is such an order
  [[nodiscard]] const StepList& list() const { return *order.launch.steps; }
};

// What a worker keeps from one job of steps to the next.
struct StepsTools {
  Backend& backend;
  Mover kernels;
  Mover exchanges;
  std::deque<Mover> loaders;             // one for each thread that reads and writes
  std::unique_ptr<DeviceMemory> outbox;  // another process may have it open, so it is never freed
};

// Has the errors of `work` name the step.
template <class Work>
void blaming_step(std::size_t position, Work work) {
  try {
    work();
  } catch (const DeviceUnusable&) {
    throw;
  } catch (const KernelFault&) {
    throw;
  } catch (const Error& error) {
    fail("step {}: {}", position + 1, error.what());
  }
}

}  // namespace gpuherd
