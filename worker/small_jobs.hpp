#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "gpuherd/model/jobs/small_job.hpp"
#include "gpuherd/worker/kernel_library.hpp"
#include "gpuherd/worker/mover.hpp"
#include "gpuherd/worker/tile.hpp"

namespace gpuherd {

// A small job, and the tile of one like it.
struct BoundSmallJob {
  const Tile* form = nullptr;
  SmallJob job;

  // Whether its arrays lie in their buffers, and no output overlaps another argument.
  [[nodiscard]] bool is_sound() const;
  [[nodiscard]] std::span<std::byte> bytes_of(std::size_t argument) const;
};

// Runs small jobs from the calling thread, in as few launches and waits as the back end allows.
// They come from a lease's ring, or as tiles.
class SmallJobs {
 public:
  static constexpr std::size_t kMostAtOnce = kMaxBufferJobsPerClient / 2;

  SmallJobs(Backend& backend, KernelLibrary& kernels, Pulse& pulse);

  // If it returns false, the inputs are as they were, and each job must be run by itself to find
  // out what is wrong. Throws only if the worker cannot go on.
  [[nodiscard]] bool run(std::span<const BoundSmallJob> jobs);

 private:
  using Jobs = std::span<const BoundSmallJob>;

  // A copy of one array of one job.
  struct Staged {
    std::size_t argument = 0;
    std::span<std::byte> home;
    std::span<std::byte> room;
    bool is_output = false;

    [[nodiscard]] std::span<std::byte> copy() const { return room.first(home.size()); }
    [[nodiscard]] std::span<std::byte> guard() const { return room.subspan(home.size()); }
  };

  [[nodiscard]] bool is_staged(const Tile& form, std::size_t argument) const;
  [[nodiscard]] std::size_t count_alike(Jobs jobs) const;
  void run_alike(Jobs jobs);
  void launch_fused(const Kernel& fused, Jobs jobs);
  [[nodiscard]] std::uint64_t word_for(const BoundSmallJob& job, std::size_t argument);
  void launch_joined(Jobs jobs);
  void launch_alone(const BoundSmallJob& job);

  std::span<std::byte> stage(const BoundSmallJob& job, std::size_t argument, bool is_guarded);
  // Where the kernel is to find it, in the host's memory.
  std::span<std::byte> place(const BoundSmallJob& job, std::size_t argument);
  KernelArgument as_argument(std::size_t argument, const HostArray& array);
  void upload(std::size_t argument, std::span<const std::byte> bytes);
  void download(std::size_t argument, std::span<std::byte> bytes);
  void finish();

  Backend& backend_;
  KernelLibrary& kernels_;
  Pulse& pulse_;
  HostAccess access_;
  Mover mover_;
  std::unique_ptr<PinnedMemory> table_;
  std::size_t table_words_ = 0;
  // One for each argument, on a device that cannot reach the staging. Sub-buffers of a single one
  // would save copies, but with many of them NVIDIA's OpenCL takes a millisecond for a launch.
  std::array<std::unique_ptr<DeviceMemory>, kMaxSmallJobArguments> mirrors_;
  // The same for a fused kernel: one for the table, and one for all of the staging.
  std::unique_ptr<DeviceMemory> table_mirror_;
  std::span<std::byte> staging_;
  std::size_t staged_bytes_ = 0;
  std::vector<Staged> staged_;
  std::vector<KernelArgument> arguments_;
};

}  // namespace gpuherd
