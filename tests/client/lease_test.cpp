// Small jobs that go straight to a worker, against a real dispatcher and workers.
#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <numeric>
#include <random>
#include <set>

#include "gpuherd/client/client.hpp"
#include "gpuherd/client/connection.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/model/protocols/ring.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kRows = 100;
constexpr std::size_t kSlices = 3000;

class Frozen {
 public:
  explicit Frozen(pid_t process) : process_(process) { kill(process_, SIGSTOP); }
  Frozen(const Frozen&) = delete;
  Frozen& operator=(const Frozen&) = delete;
  ~Frozen() { kill(process_, SIGCONT); }

 private:
  pid_t process_;
};

class LeaseTest : public testing::TestWithParam<Api> {
 protected:
  ~LeaseTest() override { queue_.stop(); }

  void SetUp() override {
    if (first_device().device.view_for(GetParam()) == nullptr) GTEST_SKIP() << "no such device";
    std::iota(x_.begin(), x_.end(), 0.0F);
  }

  DeviceStatus first_device() { return queue_.overview({}, 0).devices.at(0); }
  [[nodiscard]] Task placed(Task task) const { return task.backend(GetParam()).devices(devices_); }
  [[nodiscard]] Task roots(std::size_t slice, std::size_t rows = kRows) const {
    return placed(square_root(x_.slice(slice * kRows, rows), y_.slice(slice * kRows, rows)));
  }
  [[nodiscard]] bool are_all_roots() const {
    return std::ranges::equal(x_, y_, {}, [](float value) { return std::sqrt(value); });
  }

  // Of `(int a, X x, volatile float* y)`, with `i` for the thread's row.
  KernelHandle load(const std::string& body, const std::string& x = "const float*") {
    return client_.load(
        {"f",
         {"__global__ void __launch_bounds__(256) f(int a, " + x +
          " x, volatile float* y, size_t first, size_t count) { size_t i = (blockIdx.y * "
          "gridDim.x + blockIdx.x) * blockDim.x * gridDim.y + threadIdx.x; if (i < count) {" +
          body + "} }"},
         {"kernel void f(int a, global " + x +
          " x, global volatile float* y, ulong first, ulong count) { size_t i = get_global_id(0); "
          "if (i < count) {" +
          body + "} }"}});
  }
  [[nodiscard]] Task call(const KernelHandle& kernel, int a, std::size_t slice = 0) const {
    return placed(Task(kernel)
                      .scalar(a)
                      .in(x_.slice(slice * kRows, kRows))
                      .out(y_.slice(slice * kRows, kRows)));
  }

  // Returns once such a job has succeeded while the dispatcher was stopped.
  void lease(const Task& task) {
    for (int round = 0; round < 200; ++round) {
      for (int job = 0; job < 20; ++job) client_.submit(task).get();
      std::optional<Frozen> dispatcher(std::in_place, queue_.dispatcher().pid);
      const Future future = client_.submit(task);
      if (future.wait_for(200ms) && client_.submit(task).wait_for(200ms)) return future.get();
      dispatcher.reset();
    }
    throw Error("no job ran without the dispatcher");
  }

  std::vector<Future> submit_all_roots() {
    std::ranges::fill(y_, -1.0F);
    std::vector<Future> futures;
    futures.reserve(kSlices);
    for (std::size_t slice = 0; slice < kSlices; ++slice)
      futures.push_back(client_.submit(roots(slice)));
    return futures;
  }

  ScratchFolder scratch_;
  StateFolder folder_{scratch_.path()};
  Queue queue_{folder_};
  Client client_{folder_};
  Buffer<float> x_ = client_.allocate<float>(kSlices * kRows);
  Buffer<float> y_ = client_.allocate<float>(kSlices * kRows);
  std::vector<std::string> devices_{"0"};
};

TEST_P(LeaseTest, JobsOfAnySizeAndPlaceAreExactAndTouchNothingElse) {
  lease(roots(0));
  std::ranges::fill(y_, -1.0F);
  const auto rows_of = [](std::size_t slice) { return 1 + (slice * 7 % kRows); };
  std::vector<Future> futures;
  futures.reserve(kSlices);
  for (std::size_t slice = 0; slice < kSlices; ++slice)
    futures.push_back(client_.submit(roots(slice, rows_of(slice))));
  for (std::size_t slice = 0; slice < kSlices; ++slice) {
    const Result& result = futures[slice].wait();
    ASSERT_EQ(result.shares.size(), 1U) << result.reason;
    ASSERT_EQ(result.shares[0].rows, rows_of(slice));
  }
  EXPECT_EQ(futures.back().wait().shares[0].device, first_device().device.id);
  for (std::size_t i = 0; i < y_.size(); ++i)
    ASSERT_EQ(y_[i], i % kRows < rows_of(i / kRows) ? std::sqrt(x_[i]) : -1) << i;
}

// Enough of them for CUDA to fuse the kernel.
TEST_P(LeaseTest, EachJobOfAUsersKernelHasItsOwnScalarsAndGrid) {
  const KernelHandle kernel = load("y[i] = x[i] + a + first + count;");
  lease(call(kernel, 8000));
  for (int round = 0; round < (GetParam() == Api::cuda ? 20 : 2); ++round) {
    std::vector<Task> tasks;
    tasks.reserve(kSlices);
    for (std::size_t slice = 0; slice < kSlices; ++slice)
      tasks.push_back(call(kernel, 8000 + round - static_cast<int>(slice), slice));
    for (const Future& future : client_.submit(tasks)) future.get();
    for (std::size_t i = 0; i < y_.size(); ++i) {
      const std::size_t slice = i / kRows;
      ASSERT_EQ(y_[i], static_cast<float>(i + 8000 + round - slice + kRows)) << i;
    }
  }
}

TEST_P(LeaseTest, AJobRightBehindTheOneWhoseOutputItTakesGetsThat) {
  const Buffer<float> z = client_.allocate<float>(kRows);
  const Task second = placed(square_root(y_.slice(kRows, kRows), z));
  lease(second);
  for (int round = 0; round < 5; ++round) {
    lease(roots(1));
    for (const float value : {16.0F, 81.0F, 256.0F}) {
      std::ranges::fill(x_.slice(kRows, kRows), value);
      for (const Future& future : client_.submit(std::vector{roots(1), second})) future.get();
      ASSERT_EQ(z[kRows - 1], std::sqrt(std::sqrt(value)));
    }
  }
}

TEST_P(LeaseTest, AScalarOfAnotherSizeIsForTheDispatcherToMeasure) {
  const KernelHandle kernel = load("y[i] = a;");
  lease(call(kernel, 4));
  const Frozen dispatcher(queue_.dispatcher().pid);
  EXPECT_FALSE(client_.submit(call(kernel, 1 << 20)).wait_for(100ms));
}

TEST_P(LeaseTest, ABadJobFailsAloneWithItsReason) {
  const KernelHandle kernel =
      load("if (a == 5) x[i] = -1; y[a == 6 ? 1UL << 40 : i] = x[i];", "float*");
  for (const auto& [a, reason] : {std::pair{5, "wrote to argument 2"}, {6, "3 tries"}}) {
    lease(call(kernel, 4));
    const std::vector<Future> futures =
        client_.submit(std::vector{call(kernel, 4, 1), call(kernel, a, 2), call(kernel, 4, 3)});
    EXPECT_THAT(futures[1].wait().reason, HasSubstr(reason));
    EXPECT_EQ(futures[0].wait().reason + futures[2].wait().reason, "");
    EXPECT_EQ(y_[3 * kRows], 3 * kRows);
    EXPECT_EQ(x_[2 * kRows], 2 * kRows);
  }
  const auto within = [&](std::size_t at) {
    return placed(square_root(y_.slice(0, kRows), y_.slice(at, kRows)));
  };
  lease(within(kRows));
  EXPECT_THAT(client_.submit(within(kRows - 1)).wait().reason, HasSubstr("overlaps"));
  EXPECT_THAT(client_.submit(Task(kernel).scalar(1)).wait().reason, HasSubstr("at least one"));
}

TEST_P(LeaseTest, AKilledWorkerLosesNoJob) {
  lease(roots(0));
  const pid_t worker = *first_device().worker_pid;
  kill(worker, SIGSTOP);
  const std::vector<Future> futures = submit_all_roots();
  kill(worker, SIGKILL);
  for (const Future& future : futures) future.get();
  EXPECT_TRUE(are_all_roots());
}

TEST_P(LeaseTest, JobsKeepABufferThatIsReleasedUnderThem) {
  lease(roots(0));
  std::vector<Future> futures;
  {
    const Frozen worker(*first_device().worker_pid);
    futures = submit_all_roots();
    x_ = {};
    first_device();
  }
  for (const Future& future : futures) future.get();
  EXPECT_EQ(y_[y_.size() - 1], std::sqrt(static_cast<float>(y_.size() - 1)));
}

TEST_P(LeaseTest, AJobThatNeverEndsIsCancelledOrTimesOut) {
  const KernelHandle kernel = load("do y[i] = 1; while (a == 5);");
  lease(call(kernel, 4));
  const Future endless = client_.submit(call(kernel, 5));
  const Future behind = client_.submit(call(kernel, 4, 1));
  endless.cancel();
  EXPECT_EQ(endless.wait().state, JobState::cancelled);
  behind.get();
  lease(call(kernel, 4));
  EXPECT_THAT(client_.submit(call(kernel, 5).timeout(50ms)).wait().reason, HasSubstr("timed out"));
}

TEST_P(LeaseTest, AJobThatNeverEndsIsCancelledInTheMiddleOfABatchOfTiles) {
  const KernelHandle kernel = load("do y[i] = 1; while (a == 5);");
  lease(call(kernel, 4));
  queue_.set_paused(true);
  std::vector<Task> tasks;
  tasks.reserve(20);
  for (std::size_t slice = 0; slice < 20; ++slice)
    tasks.push_back(call(kernel, slice == 10 ? 5 : 4, slice));
  const std::vector<Future> futures = client_.submit(tasks);
  queue_.set_paused(false);
  ASSERT_FALSE(futures[10].wait_for(200ms));
  EXPECT_EQ(first_device().state(), "busy");
  futures[10].cancel();
  EXPECT_EQ(futures[10].wait().state, JobState::cancelled);
  futures.front().get();
  futures.back().get();
}

TEST_P(LeaseTest, ADrainDoesNotWaitForJobsThatCannotBegin) {
  queue_.set_paused(true);
  const Future future = client_.submit(roots(0));
  ASSERT_FALSE(future.wait_for(50ms));
  queue_.stop(Stop::Mode::drain);
  EXPECT_EQ(future.wait().state, JobState::lost);
}

TEST_P(LeaseTest, AStopThatCancelsEndsJobsInARingAndOutside) {
  const KernelHandle kernel = load("do y[i] = 1; while (a == 5);");
  lease(call(kernel, 4));
  const Future in_ring = client_.submit(call(kernel, 5));
  const Future outside = client_.submit(call(kernel, 5, 1).timeout(1h));
  ASSERT_FALSE(in_ring.wait_for(200ms));
  queue_.stop(Stop::Mode::cancel);
  EXPECT_NE(in_ring.wait().state, JobState::succeeded);
  EXPECT_EQ(outside.wait().state, JobState::cancelled);
}

TEST_P(LeaseTest, APauseAndACommandTakeTheDeviceBack) {
  lease(roots(0));
  queue_.set_paused(true);
  const Future held = client_.submit(roots(0));
  EXPECT_FALSE(held.wait_for(100ms));
  queue_.set_paused(false);
  held.get();

  lease(roots(0));
  const JobSpec command{.name = "a", .work = CommandWork{{"/bin/true"}, {}, "/"}, .devices = {"0"}};
  const JobRange job = queue_.submit({{command}, {{"a", 1}}});
  while (!is_finished(queue_.reports({job}).at(0).state)) client_.submit(roots(0)).get();
  EXPECT_EQ(queue_.reports({job}).at(0).state, JobState::succeeded);
}

TEST_P(LeaseTest, JobsInARingAreLostWithTheirDispatcher) {
  lease(roots(0));
  kill(*first_device().worker_pid, SIGSTOP);
  const Future future = client_.submit(roots(0));
  kill(queue_.dispatcher().pid, SIGKILL);
  EXPECT_EQ(future.wait().state, JobState::lost);
}

TEST_P(LeaseTest, ABusyClientComesToUseEveryDevice) {
  const std::size_t devices = queue_.overview({}, 0).devices.size();
  if (devices < 2) GTEST_SKIP() << "needs two devices";
  devices_.clear();
  const KernelHandle kernel = load("for (int k = 0; k < 100; ++k) y[i] = x[i];");
  lease(call(kernel, 0));
  std::set<std::string> used;
  for (int round = 0; round < 100 && used.size() < devices; ++round) {
    for (const Future& future : client_.submit(std::vector(kSlices, call(kernel, 0))))
      used.insert(future.wait().shares.at(0).device);
  }
  EXPECT_EQ(used.size(), devices);
}

TEST_P(LeaseTest, AProgramWithoutSpareDescriptorsDoesWithout) {
  client_.submit(roots(0)).get();
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{0, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  std::string reasons;
  for (int job = 0; job < 200; ++job) reasons += client_.submit(roots(0)).wait().reason;
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_EQ(reasons, "");
}

TEST_P(LeaseTest, AClientThatScribblesOnItsRingHarmsNoOther) {
  client_.submit(roots(0)).get();
  const std::optional<pid_t> worker = first_device().worker_pid;
  std::mt19937_64 random(kSlices);  // NOLINT(bugprone-random-generator-seed): to be repeatable
  for (int round = 0; round < 30; ++round) {
    Connection own = Connection::open(folder_);
    const Fd buffer = create_shared_memory(4096);
    own.channel.send(Request(ShareBuffer{{1}}), std::array{buffer.get()});
    const Launch launch{"sqrt",
                        {BoundArray{.share = {1}, .rows = 16},
                         BoundArray{.role = Role::out, .share = {1}, .offset = 64, .rows = 16}}};
    for (bool is_leased = false; !is_leased;) {
      own.channel.send(Request(RunOnBuffers{{1}, launch, devices_, GetParam(), 0, {}, {1}}));
      is_leased = std::holds_alternative<LeaseBegan>(own.channel.receive<Reply>());
    }
    const Fd memory = own.channel.take_descriptor();
    Ring ring(memory.get(), own.channel.take_descriptor());
    const auto any = [&] { return (random() >> (random() % 64)) * (random() % 2 == 0 ? 4 : -4); };
    for (std::uint64_t number = 0; number < 100; ++number) {
      ring.push({{any()}, {1}, round % 2 == 0 ? 16 : any(), {any() % 8192, any()}}, number);
    }
    const Mapping all = Mapping::shared(memory.get(), inspect(memory.get()).st_size);
    for (std::size_t word = 0; word < 64 && round % 3 != 0; ++word)
      reinterpret_cast<std::uint64_t*>(all.bytes().data())[word] = any();
    client_.submit(roots(0).priority(round % 2)).get();
    while (!std::holds_alternative<LeaseEnded>(own.channel.receive<Reply>())) continue;
  }
  for (const Future& future : submit_all_roots()) future.get();
  EXPECT_TRUE(are_all_roots());
  EXPECT_EQ(first_device().worker_pid, worker);
}

INSTANTIATE_TEST_SUITE_P(, LeaseTest, testing::Values(Api::cuda, Api::opencl),
                         [](const auto& api) { return name_of(api.param); });

}  // namespace
}  // namespace gpuherd
