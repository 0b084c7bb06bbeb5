// The driver's checkpoint calls. A step waits while its file hold-STEP is there, and fails if
// fail-STEP is.

#include <chrono>
#include <string>
#include <thread>

#include "fakes/fake_machine.hpp"

namespace {

constexpr int kNotInitialized = 3;
constexpr int kIllegalState = 401;
constexpr int kCudaNotSupported = 801;

bool is_stopped(int pid) {
  std::string word;
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  while (status >> word && word != "State:") continue;
  return status >> word && word == "T";
}

int take_step(const std::string& step, int pid, int from, int to) {
  const std::filesystem::path folder = fake_contexts();
  std::ofstream(folder / "calls", std::ios::app) << step << '\n';
  // The real one works through a thread of the process.
  while (exists(folder / ("hold-" + step)) || is_stopped(pid))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  if (exists(folder / ("fail-" + step))) return kCudaNotSupported;
  if (checkpoint_state(pid) != from) return kIllegalState;
  const std::string state = folder / (std::to_string(pid) + ".state");
  std::ofstream(state + ".part") << to;
  std::filesystem::rename(state + ".part", state);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are the driver's names
extern "C" {

int cuCheckpointProcessGetRestoreThreadId(int pid, int* thread) {
  *thread = pid;
  return exists(fake_contexts() / std::to_string(pid)) ? 0 : kNotInitialized;
}

int cuCheckpointProcessGetState(int pid, int* state) {
  *state = checkpoint_state(pid);
  return 0;
}

int cuCheckpointProcessLock(int pid, void* /*arguments*/) {
  return take_step("Lock", pid, 0, 1);
}

int cuCheckpointProcessCheckpoint(int pid, void* /*arguments*/) {
  return take_step("Checkpoint", pid, 1, 2);
}

int cuCheckpointProcessRestore(int pid, void* /*arguments*/) {
  return take_step("Restore", pid, 2, 1);
}

int cuCheckpointProcessUnlock(int pid, void* /*arguments*/) {
  return take_step("Unlock", pid, 1, 0);
}
}
// NOLINTEND(readability-identifier-naming)
