// The library against a real dispatcher and workers.
#include "gpuherd/client/client.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cmath>
#include <csignal>
#include <numeric>
#include <random>
#include <thread>

#include "gpuherd/client/connection.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/devices/device_nodes.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/version.hpp"
#include "gpuherd/model/protocols/version_check.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

using namespace std::chrono_literals;

class ClientTest : public testing::Test {
 protected:
  ~ClientTest() override { queue_.stop(); }

  Buffer<float> counting(std::size_t count) {
    const Buffer<float> values = client_.allocate<float>(count);
    std::iota(values.begin(), values.end(), 0.0F);
    return values;
  }

  static bool are_roots(const Buffer<float>& input, const Buffer<float>& output) {
    return std::ranges::equal(input, output, {}, [](float value) { return std::sqrt(value); });
  }

  void expect_still_works() {
    const Buffer<float> input = counting(1000);
    const Buffer<float> output = client_.allocate<float>(1000);
    client_.submit(square_root(input, output)).get();
    EXPECT_TRUE(are_roots(input, output));
  }

  // A kernel of `(volatile float* y)` with this body, in both languages.
  KernelHandle load(const std::string& body) {
    return client_.load(
        {"f",
         {"__global__ void f(volatile float* y, size_t first, size_t count) {" + body + "}"},
         {"kernel void f(global volatile float* y, ulong first, ulong count) {" + body + "}"}});
  }

  ScratchFolder scratch_;
  StateFolder folder_{scratch_.path()};
  Queue queue_{folder_};
  Client client_{folder_};
};

TEST_F(ClientTest, ALargeJobIsExactAndItsSharesAddUp) {
  const Buffer<float> input = counting(16'000'003).slice(1, 16'000'001);
  const Buffer<float> output = client_.allocate<float>(input.size());
  const Result result = client_.submit(square_root(input, output)).wait();
  EXPECT_EQ(result.state, JobState::succeeded) << result.reason;
  EXPECT_TRUE(are_roots(input, output));
  std::uint64_t rows = 0;
  for (const Share& share : result.shares) rows += share.rows;
  EXPECT_EQ(rows, input.size());
  client_.submit(square_root(client_.allocate<double>(0), client_.allocate<double>(0))).get();
}

TEST_F(ClientTest, AGridOnRecordsInPlaceWithAReduction) {
  struct Particle {
    std::complex<float> place;
    std::int32_t hits;
  };
  constexpr std::size_t kCount = 1 << 20;
  const KernelHandle kernel = client_.load(
      {"f",
       {"struct P { float x, y; int hits; }; __global__ void f(P* p, P add, int* most) { P& own = "
        "p[blockIdx.x * "
        "blockDim.x + threadIdx.x]; own.y += add.y; atomicMax(most, own.hits += add.hits); }"},
       {"typedef struct { float x, y; int hits; } P; kernel void f(global P* p, P add, global int* "
        "most) { global P* own "
        "= p + get_global_id(0); own->y += add.y; atomic_max(most, own->hits += add.hits); }"},
       64});
  const auto particles = client_.allocate<Particle>(kCount);
  const auto most = client_.allocate<std::int32_t>(1);
  particles[kCount / 3].hits = 10;
  const Task task = Task(kernel)
                        .grid({kCount})
                        .split()
                        .inout(particles)
                        .scalar(Particle{{0, 2}, 1})
                        .reduce(most, Reduction::max)
                        .verify();
  for (int time = 0; time < 2; ++time) client_.submit(task).get();
  EXPECT_EQ(std::ranges::count(particles, std::complex(0.0F, 4.0F), &Particle::place), kCount);
  EXPECT_EQ(most[0], 12);
}

TEST_F(ClientTest, StepsMaySaveToTheBufferThatTheyStartFrom) {
  constexpr std::size_t kSide = 64;
  const KernelHandle heat =
      client_.load(load_kernel({"heat", "heat.cu", "heat.cl"}, GPUHERD_SOURCE "/configs/kernels"));
  const auto plate = client_.allocate<float>(kSide * kSide);
  const auto before_last = client_.allocate<float>(kSide * kSide);
  const std::size_t middle = (kSide + 1) * kSide / 2;
  plate[middle] = 25;
  Steps steps;
  const NamedArray t = steps.array("t", plate, kSide);
  const NamedArray u = steps.like("u", t);
  steps.add(Task(heat).grid({kSide, kSide}).in(t, {.halo = 1}).out(u).scalar(int{kSide}));
  steps.swap(t, u).repeat(99).until(t, 4.9).save(t, plate).save(u, before_last);
  const Result result = client_.submit(steps.task()).wait();
  ASSERT_EQ(result.state, JobState::succeeded) << result.reason;
  EXPECT_EQ(result.steps.repeats, 3U);
  EXPECT_FLOAT_EQ(before_last[middle], 5);
  EXPECT_FLOAT_EQ(plate[middle], 2.6F);
}

TEST_F(ClientTest, JobsThatOverlapRunInTheOrderOfTheirSubmission) {
  const std::string body = "if (i < count) y[i] = 3 * y[i] + x[i] + a; }";
  const KernelHandle mix = client_.load(
      {"f",
       {"__global__ void f(unsigned a, const unsigned* x, unsigned* y, size_t first, size_t count) "
        "{"
        "size_t i = blockIdx.x * blockDim.x + threadIdx.x;" +
        body},
       {"kernel void f(uint a, global const uint* x, global uint* y, ulong first, ulong count) {"
        "size_t i = get_global_id(0);" +
        body}});
  constexpr std::size_t kHalf = 300'000;
  const auto values = client_.allocate<std::uint32_t>(2 * kHalf);
  std::vector<std::uint32_t> expected(values.size());
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): to be repeatable
  std::vector<Future> futures;
  for (std::uint32_t job = 0; job < 200; ++job) {
    const std::size_t count = 1 + (random() % (job % 2 == 0 ? kHalf : 1000));
    std::size_t from = random() % (kHalf - count + 1);
    std::size_t to = kHalf + (random() % (kHalf - count + 1));
    if (random() % 2 == 0) std::swap(from, to);
    futures.push_back(client_.submit(
        Task(mix).scalar(job).in(values.slice(from, count)).inout(values.slice(to, count))));
    for (std::size_t i = 0; i < count; ++i)
      expected[to + i] = (3 * expected[to + i]) + expected[from + i] + job;
  }
  for (const Future& future : futures) future.get();
  EXPECT_TRUE(std::ranges::equal(values, expected));
}

TEST_F(ClientTest, AJobIsSkippedIfItsInputWasNotWritten) {
  const Buffer<float> x = counting(1000);
  const auto y = client_.allocate<float>(x.size());
  const auto z = client_.allocate<float>(x.size());
  const Future endless = client_.submit(Task(load("while (y[0] == 0) {}")).out(y));
  const Future cancelled = client_.submit(square_root(x, y));
  const Future reader = client_.submit(square_root(y, z));
  const Future writer = client_.submit(square_root(x, z));
  cancelled.cancel();
  EXPECT_FALSE(writer.wait_for(100ms) || cancelled.wait_for(0ms));
  endless.cancel();
  writer.get();
  EXPECT_EQ(cancelled.wait().state, JobState::cancelled);
  EXPECT_EQ(reader.wait().state, JobState::skipped);
  EXPECT_TRUE(are_roots(x, z));
}

TEST_F(ClientTest, AFailureCountsUntilTheProgramHasSeenOne) {
  const Buffer<float> x = counting(10);
  const auto y = client_.allocate<float>(x.size());
  const auto z = client_.allocate<float>(x.size());
  client_.submit(square_root(x, y).devices({"no such"}));
  expect_still_works();
  EXPECT_EQ(client_.submit(square_root(y, z)).wait().state, JobState::skipped);
  client_.submit(square_root(y, z)).get();
}

TEST_F(ClientTest, AKernelThatReadsTheValuesOfItsOutputIsRefused) {
  const Buffer<float> y = counting(2);
  const Task task = Task(load("y[1] = y[1] + 5;"))
                        .out(y)
                        .split(false)
                        .grid({1})
                        .block({1})
                        .scalar(std::size_t{0})
                        .scalar(std::size_t{0});
  EXPECT_THAT(client_.submit(task).wait().reason, HasSubstr(R"(Make it "inout")"));
  EXPECT_EQ(y[1], 1);
  y[1] = 0;
  y[0] = 9;
  client_.submit(task).get();
  EXPECT_THAT(std::vector(y.begin(), y.end()), ElementsAre(0, 5));
}

TEST_F(ClientTest, ATaskTakesShapesConstantsAndStarts) {
  const std::string body = R"(
    for (int plane = 0; plane < 2; ++plane)
      y[1000 * plane + i] = x[1000 * plane + (i + 1) % 1000] * scale + table[plane];
    ADD(total, 1); })";
  const KernelHandle kernel = client_.load(
      {"f",
       {"#define ADD atomicAdd\n__constant__ float scale, table[4];"
        "__global__ void f(const float* x, float* y, int* total) {"
        "int i = blockIdx.x * blockDim.x + threadIdx.x;" +
        body},
       {"#define ADD atomic_add\nkernel void f(global const float* x, global float* y, global int* "
        "total, float scale, constant float* table) { int i = get_global_id(0);" +
        body}});
  const Buffer<float> x = counting(2000);
  const auto y = client_.allocate<float>(2000);
  const auto total = client_.allocate<int>(1);
  client_
      .submit(Task(kernel)
                  .grid({1000})
                  .block({10})
                  .verify()
                  .constant("scale", 2.0F)
                  .in(x, {2, 1000}, {.halo = 1, .wrap = true, .axis = 1})
                  .constant("table", x.slice(7, 2))
                  .out(y, {2, 1000}, {.axis = 1})
                  .reduce(total, Reduction::sum, 5))
      .get();
  EXPECT_THAT((std::array{y[0], y[999], y[1999]}), ElementsAre(9, 7, 2008));
  EXPECT_EQ(total[0], 1005);
}

TEST_F(ClientTest, AKernelThatWritesToItsInputFails) {
  const std::string rest = "size_t first, size_t count) { y[0] = ++x[0]; }";
  const KernelHandle kernel = client_.load({"f",
                                            {"__global__ void f(float* x, float* y, " + rest},
                                            {"kernel void f(global float* x, global float* y, "
                                             "ulong first, ulong count) { y[0] = ++x[0]; }"}});
  for (const std::size_t count : {10, 1'000'000}) {
    const Buffer<float> input = counting(count);
    const Buffer<float> output = client_.allocate<float>(count);
    const Result result = client_.submit(Task(kernel).in(input).out(output)).wait();
    EXPECT_THAT(result.reason, HasSubstr("wrote to argument 1")) << count;
  }
}

TEST_F(ClientTest, LargeJobsAreExactOnEveryRouteThatAGpuTries) {
  if (queue_.overview({}, 0).devices.at(0).device.is_cpu()) GTEST_SKIP() << "needs a GPU";
  const Buffer<float> input = counting(50'000'003);
  const Buffer<float> output = client_.allocate<float>(input.size());
  for (int round = 0; round < 9; ++round) {
    std::ranges::fill(output, -1.0F);
    client_.submit(square_root(input, output)).get();
    ASSERT_TRUE(are_roots(input, output)) << round;
  }
}

TEST_F(ClientTest, ThreadsMaySubmitFarMoreThanTheQueueHolds) {
  constexpr std::size_t kJobs = 6000;
  const Buffer<float> input = counting(3 * kJobs * 10);
  const Buffer<float> output = client_.allocate<float>(input.size());
  const auto submit_share = [&](std::size_t thread) {
    std::vector<Task> tasks;
    for (std::size_t job = thread * kJobs; job < (thread + 1) * kJobs; ++job) {
      tasks.push_back(square_root(input.slice(10 * job, 10), output.slice(10 * job, 10)));
    }
    for (const Future& future : client_.submit(tasks)) EXPECT_EQ(future.wait().reason, "");
  };
  {
    const std::jthread one(submit_share, 1);
    const std::jthread another(submit_share, 2);
    submit_share(0);
  }
  EXPECT_TRUE(are_roots(input, output));
}

TEST_F(ClientTest, RunsAUsersKernelWithATable) {
  const KernelHandle nearest = client_.load(
      load_kernel({"nearest", "nearest.cu", "nearest.cl"}, GPUHERD_SOURCE "/configs/kernels"));
  const Buffer<float> points = counting(std::size_t{3} * 1000);
  const auto index = client_.allocate<std::uint32_t>(500);
  const auto distance = client_.allocate<float>(500);
  client_
      .submit(Task(nearest)
                  .in(points.slice(1500, 1500), 3)
                  .whole(points)
                  .scalar(1000U)
                  .out(index)
                  .out(distance))
      .get();
  for (std::uint32_t i = 0; i < 500; ++i) ASSERT_EQ(index[i], 500 + i);
}

TEST_F(ClientTest, BadTasksFailAloneWithTheirReason) {
  const Buffer<float> buffer = counting(100);
  const auto reason = [&](const Task& task) { return client_.submit(task).wait().reason; };
  EXPECT_THAT(reason(square_root(buffer.slice(0, 60), buffer.slice(40, 60))),
              HasSubstr("overlaps"));
  EXPECT_THAT(reason(square_root(buffer.slice(0, 10), buffer.slice(40, 11))),
              HasSubstr("equal rows"));
  EXPECT_THAT(reason(square_root(buffer, Client(folder_).allocate<float>(100))),
              HasSubstr("another client's"));
  EXPECT_THAT(reason(square_root(buffer, counting(100)).devices({"77"})), HasSubstr("these exist"));
  EXPECT_THAT(reason(Task(load("oops;")).out(buffer)), HasSubstr("does not compile"));
  EXPECT_THAT(reason(Task(load("y[1UL << 40] = 1;")).out(buffer)), HasSubstr("3 tries"));
  EXPECT_THROW(static_cast<void>(buffer.slice(90, 11)), Error);
  expect_still_works();
}

TEST_F(ClientTest, TheLongestDurationIsWaitedForOrRefused) {
  constexpr auto kForever = std::chrono::milliseconds::max();
  const Task task = square_root(counting(100), counting(100));
  const Buffer<float> input = counting(1'000'000);
  const Buffer<float> output = counting(input.size());
  EXPECT_TRUE(client_.submit(square_root(input, output)).wait_for(kForever));
  for (const std::chrono::milliseconds timeout : {kForever, -1ms}) {
    EXPECT_THAT(client_.submit(Task(task).timeout(timeout)).wait().reason, HasSubstr("ten years"));
    const JobSpec job{.name = "a", .work = CommandWork{{"/bin/true"}}, .timeout = timeout};
    EXPECT_THAT(error_of([&] { return queue_.submit({{job}, {{"a", 1}}}); }),
                HasSubstr("ten years"));
  }
}

TEST_F(ClientTest, AKernelThatNeverEndsIsCancelledOrTimesOut) {
  const Task endless = Task(load("for (;;) y[0] = 1;")).out(client_.allocate<float>(2));
  EXPECT_THAT(client_.submit(endless).wait().reason, HasSubstr("released"));
  const Buffer<float> flags = client_.allocate<float>(2);
  const Task spin = Task(load("for (;;) y[0] = 1;")).out(flags);
  EXPECT_THAT(client_.submit(Task(spin).timeout(100ms)).wait().reason,
              HasSubstr("timed out after 100 ms"));
  flags[0] = 0;
  const Future future = client_.submit(spin);
  while (*static_cast<volatile float*>(flags.data()) == 0) ASSERT_FALSE(future.wait_for(10ms));
  future.cancel();
  EXPECT_EQ(future.wait().state, JobState::cancelled);
  expect_still_works();
}

TEST_F(ClientTest, AClientThatLiesOrLeavesHarmsNoOther) {
  const Fd unsealed(memfd_create("unsealed", 0));
  Connection liar = Connection::open(folder_);
  liar.channel.send(Request(ShareBuffer{{1}}), std::array{unsealed.get()});
  EXPECT_THAT(std::get<Refused>(liar.channel.receive<Reply>()).reason, HasSubstr("sealed"));

  const Fd sealed(memfd_create("sealed", MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(sealed.get(), 4096), 0);
  ASSERT_EQ(fcntl(sealed.get(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK), 0);
  std::optional<Connection> deaf = Connection::open(folder_);
  deaf->channel.send(Request(ShareBuffer{{1}}), std::array{sealed.get()});
  const auto job = [](std::uint64_t ticket, std::uint64_t output_offset) {
    return Request(RunOnBuffers{
        {ticket},
        {"sqrt",
         {BoundArray{.share = {1}, .rows = 16},
          BoundArray{.role = Role::out, .share = {1}, .offset = output_offset, .rows = 16}}}});
  };
  for (const std::uint64_t offset : {std::uint64_t{4036}, UINT64_MAX - 3}) {
    deaf->channel.send(job(1, offset));
    EXPECT_THAT(std::get<BufferJobEnded>(deaf->channel.receive<Reply>()).reason,
                HasSubstr("outside its buffer"));
  }
  for (std::uint64_t ticket = 1; ticket < 20'000; ++ticket) deaf->channel.send(job(ticket, 64));
  expect_still_works();
  deaf.reset();
  expect_still_works();
}

TEST_F(ClientTest, JobsAreLostWithTheirDispatcher) {
  queue_.set_paused(true);
  const Buffer<float> input = counting(10);
  const Buffer<float> output = counting(10);
  const Future future = client_.submit(square_root(input, output));
  kill(queue_.dispatcher().pid, SIGKILL);
  EXPECT_EQ(future.wait().state, JobState::lost);
  EXPECT_THAT(error_of([&] { client_.submit(square_root(input, output)).get(); }),
              HasSubstr("dispatcher has gone"));
}

TEST_F(ClientTest, ASubmissionThatIsSentTwiceIsAcceptedOnce) {
  const Submit submit{"token", {}, {{{"a", CommandWork{{"/bin/true"}, {}, "/"}}}, {{"a", 1}}}};
  for (int time = 0; time < 2; ++time) {
    Connection connection = Connection::open(folder_);
    connection.channel.send(Request(submit));
    EXPECT_EQ(std::get<Affected>(connection.channel.receive<Reply>()).jobs,
              (JobRanges{{{1}, {1}}}));
  }
  EXPECT_EQ(queue_.wait(queue_.select({})).value_or(Tally{}).text(), "1 succeeded");
  EXPECT_THAT(error_of([&] { return queue_.submit({submit.submission.jobs, {{"a", 2}}}); }),
              HasSubstr("groups"));
}

TEST(Queue, AWaitHearsOfAStopThatCameBeforeItsLastRequest) {
  const ScratchFolder scratch;
  const StateFolder folder(scratch.path());
  const Fd listener = listen_at(folder.socket());
  const std::jthread dispatcher([&] {
    pollfd caller{listener.get(), POLLIN, 0};
    poll(&caller, 1, -1);
    Channel channel{Fd(accept(listener.get(), nullptr, nullptr))};
    unlink(folder.socket().c_str());
    channel.receive<Request>();
    channel.send(Reply(Welcome{.protocol = kProtocolVersion,
                               .version = version(),
                               .denied_nodes = denied_device_nodes()}));
    channel.receive<Request>();
    shutdown(channel.fd(), SHUT_RD);
    channel.queue(Reply(JobPage{}));
    channel.send(Reply(Stopped{}));
  });
  Queue queue(folder);
  EXPECT_THROW(queue.wait({{{1}, {1}}}), DispatcherStopped);
  EXPECT_FALSE(queue.stop()) << "the wait has started a dispatcher";
}

}  // namespace
}  // namespace gpuherd
