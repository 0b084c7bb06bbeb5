#include "gpuherd/worker/small_jobs.hpp"

#include <algorithm>
#include <cstring>

#include "gpuherd/common/arrays/elements.hpp"
#include "gpuherd/worker/window.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kStagingBytes = 2 * kMiB;
// The alignment of a copy, and the least guard behind it.
constexpr std::size_t kSlot = 512;
// A row of the table has a job's arguments, its first row and its count.
constexpr std::size_t kTableWords = SmallJobs::kMostAtOnce * (kMaxSmallJobArguments + 2);

const Launch& launch_of(const BoundSmallJob& job) {
  return job.form->order.launch;
}

}  // namespace

bool BoundSmallJob::is_sound() const {
  const Launch& launch = form->order.launch;
  bool is_sound = true;
  launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    const std::uint64_t size = form->bindings[i].source.object->bytes().size();
    const std::uint64_t offset = job.values.at(i);
    const std::uint64_t bytes = job.rows * array.row_bytes();
    is_sound &= offset <= size && bytes <= size - offset && offset % size_of(array.dtype) == 0;
    for (std::size_t k = 0; k < i; ++k) {
      const BoundArray* other = launch.array_at(k);
      if (other == nullptr || other->share != array.share ||
          (array.role == Role::in && other->role == Role::in))
        continue;
      is_sound &= offset >= job.values.at(k) + (job.rows * other->row_bytes()) ||
                  job.values.at(k) >= offset + bytes;
    }
  });
  return is_sound;
}

std::span<std::byte> BoundSmallJob::bytes_of(std::size_t argument) const {
  const ArrayHome& home = form->bindings[argument].source;
  return home.object->bytes().subspan(job.values.at(argument), job.rows * home.array.row_bytes());
}

SmallJobs::SmallJobs(Backend& backend, KernelLibrary& kernels, Pulse& pulse)
    : backend_(backend),
      kernels_(kernels),
      pulse_(pulse),
      access_(backend.host_access()),
      mover_(backend) {}

bool SmallJobs::run(Jobs jobs) {
  const Pulse::Deadline deadline = pulse_.expect_result(std::ranges::all_of(
      jobs, [](const BoundSmallJob& job) { return job.form->source == nullptr; }));
  try {
    while (!jobs.empty()) {
      const std::size_t alike = count_alike(jobs);
      run_alike(jobs.first(alike));
      jobs = jobs.subspan(alike);
      if (!staged_.empty() || jobs.empty()) finish();
    }
    return true;
  } catch (const KernelFault&) {
    throw;
  } catch (const DeviceUnusable&) {
    throw;
  } catch (const Error&) {
    staged_.clear();
    finish();
    return false;
  }
}

// A kernel that could write to an input gets a copy, which then shows whether it has.
bool SmallJobs::is_staged(const Tile& form, std::size_t argument) const {
  return form.is_watched(argument) || !form.bindings[argument].source.is_within_reach(access_);
}

// Those at the front that may share a launch, and whose copies fit into the staging together.
std::size_t SmallJobs::count_alike(Jobs jobs) const {
  const BoundSmallJob& first = jobs.front();
  const bool is_built_in = first.form->source == nullptr;
  std::size_t count = 0;
  std::size_t bytes = 0;
  for (const BoundSmallJob& next : jobs) {
    // A user's kernel sees the size of its grid.
    if (next.form->kernel != first.form->kernel ||
        (!is_built_in && next.job.rows != first.job.rows))
      break;
    launch_of(next).for_each_array_at([&](std::size_t i, const BoundArray& array) {
      if (!backend_.can_fuse() || is_staged(*next.form, i))
        bytes += round_up(next.job.rows * array.row_bytes(), kSlot) + kSlot;
    });
    if (bytes > kStagingBytes) break;
    ++count;
  }
  return count;
}

void SmallJobs::run_alike(Jobs jobs) {
  const Tile& form = *jobs.front().form;
  if (const Kernel* fused = jobs.size() > 1 ? kernels_.fused(form, jobs.size()) : nullptr)
    return launch_fused(*fused, jobs);
  const bool is_worth_copying =
      access_ == HostAccess::none ||
      (!backend_.can_fuse() && jobs.size() > 1 &&
       jobs.front().job.rows * form.order.launch.row_bytes() <= kMaxSmallJobBytes);
  if (form.source == nullptr && is_worth_copying) return launch_joined(jobs);
  for (const BoundSmallJob& job : jobs) launch_alone(job);
}

void SmallJobs::launch_fused(const Kernel& fused, Jobs jobs) {
  if (!table_) table_ = backend_.allocate_pinned(kTableWords * sizeof(std::uint64_t));
  const std::span<std::byte> table = table_->bytes();
  const std::size_t first_word = table_words_;
  std::uint64_t most_rows = 0;
  for (const BoundSmallJob& next : jobs) {
    const Launch& launch = launch_of(next);
    for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
      store(table, table_words_++, word_for(next, i));
    }
    store(table, table_words_++, std::uint64_t{0});
    store(table, table_words_++, next.job.rows);
    most_rows = std::max(most_rows, next.job.rows);
  }
  const Blocks blocks = jobs.front().form->kernel->shape().blocks_for({}, {0, most_rows});
  if (blocks.counts[1] != 1) fail("a small job's grid has been folded");
  const std::span<std::byte> words = table.subspan(
      first_word * sizeof(std::uint64_t), (table_words_ - first_word) * sizeof(std::uint64_t));
  const std::span<std::byte> copies = staging_.first(staged_bytes_);
  arguments_.assign(1, HostArray{words});
  if (access_ == HostAccess::none) {
    if (!table_mirror_) table_mirror_ = backend_.allocate(table.size(), 0);
    arguments_ = {DeviceArray{table_mirror_.get()}, as_argument(0, {copies, true})};
    mover_.stream().upload(*table_mirror_, 0, words);
  }
  upload(0, copies);
  mover_.stream().launch(fused, arguments_,
                         {{blocks.counts[0] * blocks.threads[0], 1}, {blocks.threads[0], 1}},
                         {0, jobs.size()});
  download(0, copies);
}

// An array goes by its address, or by its offset in a mirror of the staging.
std::uint64_t SmallJobs::word_for(const BoundSmallJob& job, std::size_t argument) {
  if (launch_of(job).array_at(argument) == nullptr) return job.job.values.at(argument);
  const std::byte* start = place(job, argument).data();
  return access_ == HostAccess::none ? start - staging_.data()
                                     : reinterpret_cast<std::uint64_t>(start);
}

// A built-in kernel treats all elements alike, so its jobs may be laid end to end.
void SmallJobs::launch_joined(Jobs jobs) {
  std::uint64_t rows = 0;
  for (const BoundSmallJob& next : jobs) {
    stage(next, 0, false);
    rows += next.job.rows;
  }
  const std::size_t bytes = staged_bytes_;
  const std::size_t outputs_at = staged_bytes_ = round_up(bytes, kSlot);
  for (const BoundSmallJob& next : jobs) stage(next, 1, false);
  const std::span<std::byte> inputs = staging_.first(bytes);
  const std::span<std::byte> outputs = staging_.subspan(outputs_at, bytes);
  arguments_ = {as_argument(0, {inputs, false}), as_argument(1, {outputs, true})};
  upload(0, inputs);
  mover_.stream().launch(*jobs.front().form->kernel, arguments_, {}, {0, rows});
  download(1, outputs);
}

void SmallJobs::launch_alone(const BoundSmallJob& job) {
  const std::size_t earlier_copies = staged_.size();
  arguments_.clear();
  for (const BoundArgument& argument : launch_of(job).arguments) {
    const std::size_t i = arguments_.size();
    const auto* array = std::get_if<BoundArray>(&argument);
    arguments_.push_back(array != nullptr
                             ? as_argument(i, {place(job, i), array->role == Role::out})
                             : Scalar{std::get<Scalar>(argument).dtype, job.job.values.at(i)});
  }
  const auto copies = std::span(staged_).subspan(earlier_copies);
  for (const Staged& staged : copies) upload(staged.argument, staged.room);
  mover_.stream().launch(*job.form->kernel, arguments_, {}, {0, job.job.rows});
  for (const Staged& staged : copies) {
    if (staged.is_output || job.form->is_watched(staged.argument))
      download(staged.argument, staged.room);
  }
}

// The copies for a user's kernel are guarded, and its outputs begin as zeros.
std::span<std::byte> SmallJobs::stage(const BoundSmallJob& job, std::size_t argument,
                                      bool is_guarded) {
  if (staging_.empty()) staging_ = mover_.lend(kStagingBytes);
  const std::span<std::byte> home = job.bytes_of(argument);
  const std::span<std::byte> room = staging_.subspan(
      staged_bytes_, is_guarded ? round_up(home.size(), kSlot) + kSlot : home.size());
  const Staged staged{argument, home, room,
                      job.form->bindings[argument].source.array.role == Role::out};
  staged_bytes_ += room.size();
  if (!staged.is_output) copy_bytes(home, room);
  if (staged.is_output && is_guarded) std::ranges::fill(staged.copy(), std::byte{0});
  std::ranges::fill(staged.guard(), kPoisons[0]);
  if (staged.is_output || is_guarded) staged_.push_back(staged);
  return staged.copy();
}

std::span<std::byte> SmallJobs::place(const BoundSmallJob& job, std::size_t argument) {
  return is_staged(*job.form, argument) ? stage(job, argument, true) : job.bytes_of(argument);
}

KernelArgument SmallJobs::as_argument(std::size_t argument, const HostArray& array) {
  if (access_ != HostAccess::none) return array;
  std::unique_ptr<DeviceMemory>& mirror = mirrors_.at(argument);
  if (!mirror) mirror = backend_.allocate(kStagingBytes, 0);
  return DeviceArray{mirror.get()};
}

void SmallJobs::upload(std::size_t argument, std::span<const std::byte> bytes) {
  if (const auto& mirror = mirrors_.at(argument)) mover_.stream().upload(*mirror, 0, bytes);
}

void SmallJobs::download(std::size_t argument, std::span<std::byte> bytes) {
  if (const auto& mirror = mirrors_.at(argument)) mover_.stream().download(bytes, *mirror, 0);
}

void SmallJobs::finish() {
  table_words_ = staged_bytes_ = 0;
  mover_.finish();
  for (const Staged& staged : staged_) {
    if (!is_filled_with(staged.guard(), kPoisons[0]) ||
        (!staged.is_output &&
         std::memcmp(staged.home.data(), staged.room.data(), staged.home.size()) != 0))
      fail("a kernel wrote outside its outputs");
  }
  for (const Staged& staged : staged_) {
    if (staged.is_output) copy_bytes(staged.copy(), staged.home);
  }
  staged_.clear();
}

}  // namespace gpuherd
