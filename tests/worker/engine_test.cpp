// The tile pipeline, on a CPU device that is made to act like a GPU with little memory.
#include "gpuherd/worker/engine.hpp"

#include <fcntl.h>

#include <atomic>
#include <cmath>
#include <numeric>

#include "gpuherd/common/limits.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

class CrampedBackend : public Backend {
 public:
  CrampedBackend(const DeviceView& view, std::size_t most_bytes, std::atomic<int>& compilations)
      : real_(open_backend(view)), most_bytes_(most_bytes), compilations_(compilations) {}

  [[nodiscard]] HostAccess host_access() const override { return HostAccess::none; }
  [[nodiscard]] bool has_flat_memory() const override { return false; }
  std::string compiler_identity() override { return real_->compiler_identity(); }
  CompiledKernel compile(const KernelSource& source, const KernelVariant& variant) override {
    ++compilations_;
    return real_->compile(source, variant);
  }
  std::unique_ptr<Kernel> load(const CompiledKernel& compiled, std::uint32_t block) override {
    return real_->load(compiled, block);
  }
  std::unique_ptr<Kernel> load_built_in(const std::string& name, Dtype dtype) override {
    return real_->load_built_in(name, dtype);
  }
  std::unique_ptr<Stream> make_stream() override { return real_->make_stream(); }
  std::unique_ptr<DeviceMemory> allocate(std::size_t bytes, std::size_t fence) override {
    if (bytes > most_bytes_) throw OutOfMemory("out of memory");
    return real_->allocate(bytes, fence);
  }
  std::unique_ptr<PinnedMemory> allocate_pinned(std::size_t bytes) override {
    return real_->allocate_pinned(bytes);
  }
  std::unique_ptr<HostRegistration> register_host(std::span<std::byte> /*bytes*/) override {
    return nullptr;
  }

 private:
  std::unique_ptr<Backend> real_;
  std::size_t most_bytes_;
  std::atomic<int>& compilations_;
};

// Like CUDA, it takes the addresses of many jobs from a table.
class FusingBackend final : public CrampedBackend {
 public:
  using CrampedBackend::CrampedBackend;

  [[nodiscard]] HostAccess host_access() const override { return HostAccess::native; }
  [[nodiscard]] bool can_fuse() const override { return true; }
  std::unique_ptr<Kernel> load_fused_built_in(const std::string& /*name*/,
                                              Dtype /*dtype*/) override {
    return load(compile({"f", {}, {R"(kernel void f(global const ulong* table) {
      global const ulong* job = table + 4 * get_global_id(1);
      for (ulong i = 4 * get_global_id(0); i < min(job[3], 4 * get_global_id(0) + 4); ++i)
        ((global float*)job[1])[job[2] + i] = sqrt(((global float*)job[0])[i]);
    })"}},
                        {}),
                0);
  }
};

// Like OpenCL on a GPU, it takes the offsets of many jobs in one buffer from a table.
class MirroringBackend final : public CrampedBackend {
 public:
  using CrampedBackend::CrampedBackend;
  [[nodiscard]] bool can_fuse() const override { return true; }
};

class EngineTest : public testing::Test {
 protected:
  static constexpr std::uint64_t kRows = 1'000'003;

  static DeviceView largest_cpu() {
    return std::ranges::max(probe(Api::opencl, "").views, {}, [](const DeviceView& candidate) {
      return std::pair(candidate.kind == DeviceKind::cpu, candidate.multiprocessors);
    });
  }

  [[nodiscard]] bool are_outputs_roots() const {
    const std::size_t half = values_.size() / 2;
    return std::ranges::equal(values_.first(half), values_.last(half), {},
                              [](float x) { return std::sqrt(x); });
  }

  // Each job has a slice of the first half of `values_` as its input, and that of the second half
  // as its output.
  template <class Device = CrampedBackend>
  std::vector<TileEnded> run_on_buffers(std::size_t jobs, std::uint64_t rows,
                                        const KernelSource* source = nullptr) {
    const std::size_t half = jobs * rows * sizeof(float);
    Fd memory = create_shared_memory(2 * half);
    values_ = {reinterpret_cast<float*>(
                   mapping_.emplace(Mapping::shared(memory.get(), 2 * half)).bytes().data()),
               2 * jobs * rows};
    std::iota(values_.begin(), values_.end(), 0.0F);
    const SharedObjects objects{{{1}, std::make_shared<SharedObject>(std::move(memory), "")}};
    const std::string kernel = source != nullptr ? source->id() : std::string(kSquareRoot);
    KernelSources sources;
    if (source != nullptr) sources[kernel] = std::make_shared<KernelSource>(*source);

    const DeviceView view = largest_cpu();
    std::vector<TileEnded> results(jobs, {.outcome = TileOutcome::dropped});
    Pulse pulse(std::chrono::seconds(10));
    Engine engine(std::make_unique<Device>(view, kGiB, compilations_), view, pulse, folder_.path(),
                  [&](const TileEnded& report) { results[report.tile.value] = report; });
    for (std::uint64_t job = 0; job < jobs; ++job) {
      const std::uint64_t at = job * rows * sizeof(float);
      const Launch launch{
          kernel,
          {BoundArray{Role::in, BoundArray::Storage::buffer, {1}, at, rows},
           BoundArray{Role::out, BoundArray::Storage::buffer, {1}, half + at, rows}}};
      engine.run({{job}, {job}, Api::opencl, 0, rows, launch, {}, {}, true}, objects, sources);
    }
    engine.drain();
    return results;
  }

  // One tile on a fresh engine, from a sequence into a file.
  TileEnded run(std::size_t most_bytes, const KernelSource* source = nullptr) {
    const DeviceView view = largest_cpu();
    Fd file = open_file(folder_ / "out", O_RDWR | O_CREAT | O_TRUNC);
    EXPECT_EQ(ftruncate(file.get(), kRows * sizeof(float)), 0);
    const SharedObjects objects{{{1}, std::make_shared<SharedObject>(std::move(file), "out")}};
    const Launch launch{source != nullptr ? source->id() : std::string(kSquareRoot),
                        {BoundArray{Role::in, BoundArray::Storage::sequence, {}, 0, kRows},
                         BoundArray{Role::out, BoundArray::Storage::file, {1}, 0, kRows}}};
    KernelSources sources;
    if (source != nullptr) sources[launch.kernel] = std::make_shared<KernelSource>(*source);

    TileEnded result{.outcome = TileOutcome::dropped};
    Pulse pulse(std::chrono::seconds(10));
    Engine engine(std::make_unique<CrampedBackend>(view, most_bytes, compilations_), view, pulse,
                  folder_.path(), [&](const TileEnded& report) { result = report; });
    engine.run({{1}, {1}, Api::opencl, 0, kRows, launch}, objects, sources);
    engine.drain();
    return result;
  }

  template <class Expected>
  std::size_t wrong_values(Expected expected) {
    std::vector<float> values(kRows);
    read_at(open_file(folder_ / "out", O_RDONLY).get(), std::as_writable_bytes(std::span(values)),
            0, "out");
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < kRows; ++i)
      wrong += values[i] == expected(static_cast<float>(i)) ? 0 : 1;
    return wrong;
  }

  static KernelSource kernel(const std::string& body) {
    return {"f",
            {},
            {"kernel void f(global const float* x, global float* y, ulong first, ulong count) {"
             "ulong i = get_global_id(0);" +
             body + "}"}};
  }

  ScratchFolder folder_;
  std::atomic<int> compilations_;
  std::optional<Mapping> mapping_;
  std::span<float> values_;
};

TEST_F(EngineTest, TooLittleMemoryShrinksTheChunks) {
  EXPECT_EQ(run(40 * kKiB).outcome, TileOutcome::done);
  EXPECT_EQ(wrong_values([](float x) { return std::sqrt(x); }), 0U);
}

TEST_F(EngineTest, NoMemoryAtAllFailsTheJobAndNotTheWorker) {
  const TileEnded result = run(16);
  EXPECT_EQ(result.outcome, TileOutcome::job_error);
  EXPECT_THAT(result.message, HasSubstr("even for a single row"));
}

TEST_F(EngineTest, ASecondWorkerCompilesNothingUnlessTheCacheIsDamaged) {
  const KernelSource source = kernel("if (i < count && (first + i) % 2 == 1) y[i] = -x[i];");
  const auto expected = [](float x) { return std::fmod(x, 2.0F) == 1 ? -x : 0; };
  for (int worker = 0; worker < 2; ++worker) {
    EXPECT_EQ(run(kGiB, &source).outcome, TileOutcome::done);
    EXPECT_EQ(wrong_values(expected), 0U);
    EXPECT_EQ(compilations_, 1);
  }
  for (const std::string& name : list_folder(folder_.path()))
    folder_.write(name, read_file(folder_ / name, kGiB).substr(0, 99));
  EXPECT_EQ(run(kGiB, &source).outcome, TileOutcome::done);
  EXPECT_EQ(compilations_, 2);
}

TEST_F(EngineTest, AKernelThatIgnoresCountIsCaughtInDeviceMemory) {
  const KernelSource source = kernel("y[i] = 1;");
  const TileEnded result = run(kGiB, &source);
  EXPECT_EQ(result.outcome, TileOutcome::fault);
  EXPECT_THAT(result.message, HasSubstr("past the end of argument 2"));
}

TEST_F(EngineTest, BuffersThatTheDeviceCannotReachAreCopiedWhateverTheirSize) {
  const KernelSource source = kernel("if (i < count) y[i] = sqrt(x[i]);");
  for (const KernelSource* used : {static_cast<const KernelSource*>(nullptr), &source}) {
    for (const auto& [jobs, rows] : {std::pair{150, 3}, {40, 8191}, {3, 131'071}, {2, 1'000'003}}) {
      EXPECT_THAT(run_on_buffers(jobs, rows, used),
                  testing::Each(testing::Field(&TileEnded::outcome, TileOutcome::done)));
      EXPECT_TRUE(are_outputs_roots()) << rows;
    }
  }
}

TEST_F(EngineTest, LikeJobsShareOneLaunchWhereTheBackEndCanFuseThem) {
  run_on_buffers<FusingBackend>(150, 1025);
  EXPECT_TRUE(are_outputs_roots());
  EXPECT_EQ(compilations_, 1);
}

TEST_F(EngineTest, ManyJobsOfAUsersOpenClKernelComeToShareALaunch) {
  const KernelSource source =
      kernel("if (i < count) y[i] = sqrt(x[i + get_global_id(1) + first]) * get_num_groups(1);");
  EXPECT_THAT(run_on_buffers<MirroringBackend>(20'300, 3, &source),
              testing::Each(testing::Field(&TileEnded::outcome, TileOutcome::done)));
  EXPECT_TRUE(are_outputs_roots());
  EXPECT_EQ(compilations_, 2);
  // A variant that did not compile would not be there.
  EXPECT_EQ(list_folder(folder_.path()).size(), 2U);
}

TEST_F(EngineTest, ASmallJobThatWritesPastItsOutputIsToldFromItsNeighbours) {
  const KernelSource source = kernel("if (i < count || x[0] == 10) y[i] = 1;");
  const std::vector<TileEnded> results = run_on_buffers(3, 10, &source);
  EXPECT_THAT(results[1].message, HasSubstr("past the end of argument 2"));
  EXPECT_EQ(results[0].outcome, TileOutcome::done);
}

TEST(FileWriter, MapsOnlyAFileThatCannotShrinkOrRunOutOfSpace) {
  const ScratchFolder folder;
  const std::string text(10'000, 'a');
  const auto maps = [&](const Fd& file, std::uint64_t offset) {
    return FileWriter(file.get(), "out").write_through_mapping(bytes_of(text), offset);
  };
  const Fd named = open_file(folder / "out", O_RDWR | O_CREAT);
  const Fd draft = open_file(folder.path(), O_RDWR | O_TMPFILE);
  ASSERT_EQ(fallocate(named.get(), 0, 0, 20'000) + ftruncate(draft.get(), 20'000), 0);
  EXPECT_FALSE(maps(named, 0) || maps(draft, 0));
  ASSERT_EQ(fallocate(draft.get(), 0, 0, 20'000), 0);
  EXPECT_FALSE(maps(draft, 10'001));
  if (!maps(draft, 4095)) GTEST_SKIP() << "needs Linux 5.14";
  EXPECT_EQ(read_text_at(draft.get(), 10'002, 4094, "out"), '\0' + text + '\0');
}

}  // namespace
}  // namespace gpuherd
