// gpuherd-checkpoint: moves the other processes below its parent, a keeper, off their GPU or back.
// It prints what went wrong. The driver's calls can hang, so they have this process to themselves.

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <set>

#include "gpuherd/agent/devices/monitor/nvml.hpp"
#include "gpuherd/common/devices/device_nodes.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/posix/shared_library.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {
namespace {

class Driver {
 public:
  enum class State : std::uint8_t { running, locked, checkpointed, failed };

  Driver() {
    if (!library_) fail("there is no NVIDIA driver: {}", library_.problem());
    check("cuInit", library_.require<int(unsigned)>("cuInit")(0));
  }

  [[nodiscard]] bool has_checkpoints() const {
    return library_.find<void()>("cuCheckpointProcessGetState") != nullptr;
  }

  // Nothing for a process that does not use CUDA, or has just ended.
  [[nodiscard]] std::optional<State> state_of(pid_t pid) const {
    constexpr int kNotSupported = 801;
    int number = 0;
    const int error = ask("GetRestoreThreadId", pid, &number);
    if (error != 0 && error != kNotSupported) return std::nullopt;
    check("cuCheckpointProcessGetRestoreThreadId", error);
    const int state_error = ask("GetState", pid, &number);
    if (state_error != 0) {
      const std::optional<ProcessEntry> process = look_up_process(pid);
      if (!process || process->zombie) return std::nullopt;
    }
    check("cuCheckpointProcessGetState", state_error);
    return static_cast<State>(number);
  }

  void call(const std::string& step, pid_t pid, std::uint64_t first_argument = 0) const {
    std::array<std::uint64_t, 8> arguments{first_argument};
    check("cuCheckpointProcess" + step, ask(step, pid, arguments.data()));
  }

 private:
  int ask(const std::string& step, pid_t pid, void* arguments) const {
    return library_.require<int(int, void*)>(("cuCheckpointProcess" + step).c_str())(pid,
                                                                                     arguments);
  }

  void check(const std::string& function, int error) const {
    if (error == 0) return;
    const char* text = nullptr;
    library_.require<int(int, const char**)>("cuGetErrorString")(error, &text);
    fail("{} failed with error {}: {}", function, error, text != nullptr ? text : "unknown");
  }

  SharedLibrary library_{"libcuda.so.1"};
};

// Parents come before their children.
std::vector<pid_t> processes_of_job() {
  std::vector<pid_t> processes = descendants_of(getppid());
  std::erase(processes, getpid());
  return processes;
}

// Those drivers take a process off its card there, and then cannot put it back.
void refuse_if_restore_would_fail(const Nvml& nvml) {
  constexpr std::uint64_t kFirstMended = 580;
  const std::string version = nvml.driver_version();
  if (parse_digits(split(version, '.').front()).value_or(kFirstMended) < kFirstMended &&
      nvml.card_count() < count_nvidia_cards())
    fail(
        "driver {} cannot bring a job back where only some of the machine's cards are available, "
        "as in this container; that takes driver {}",
        version, kFirstMended);
}

void suspend(bool& has_begun) {
  // A lock waits for the kernels that are running.
  constexpr std::uint64_t kLockMilliseconds = 30'000;
  const Driver driver;
  if (!driver.has_checkpoints()) fail("that takes NVIDIA's driver 570 or later");
  const Nvml nvml;
  refuse_if_restore_would_fail(nvml);
  std::vector<pid_t> users = processes_of_job();
  std::erase_if(users, [&](pid_t pid) { return !driver.state_of(pid); });
  has_begun = true;
  for (const pid_t pid : users) driver.call("Lock", pid, kLockMilliseconds);
  for (const pid_t pid : users) driver.call("Checkpoint", pid);

  // Until none is left that was forked meanwhile.
  std::set<pid_t> stopped;
  for (std::size_t before = SIZE_MAX; std::exchange(before, stopped.size()) != stopped.size();) {
    for (const pid_t pid : processes_of_job()) {
      if (stopped.insert(pid).second) kill(pid, SIGSTOP);
    }
  }
  for (const DeviceSample& card : nvml.sample_all_cards()) {
    for (const GpuProcess& process : card.processes) {
      if (stopped.contains(process.pid) && process.bytes > 0)
        fail("its process {} ({}) is still on the GPU", process.pid, process.program);
    }
  }
}

void restore() {
  // The driver works through a thread of the process.
  std::vector<pid_t> processes = processes_of_job();
  std::ranges::reverse(processes);
  for (const pid_t pid : processes) kill(pid, SIGCONT);
  const Driver driver;

  for (const pid_t pid : processes) {
    if (driver.state_of(pid) == Driver::State::checkpointed) driver.call("Restore", pid);
  }
  for (const pid_t pid : processes) {
    const std::optional<Driver::State> state = driver.state_of(pid);
    if (state == Driver::State::failed) fail("the driver has given up on process {}", pid);
    if (state == Driver::State::locked) driver.call("Unlock", pid);
  }
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) {
  using namespace gpuherd;
  bool has_begun = false;
  try {
    const std::string_view verb = argc == 2 ? argv[1] : "";
    if (verb != "suspend" && verb != "restore") fail("this is a helper; run `gpuherd` instead");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    verb == "suspend" ? suspend(has_begun) : restore();
  } catch (const std::exception& error) {
    std::fputs(error.what(), stdout);
    return has_begun ? 2 : kExitUntouched;
  }
}
