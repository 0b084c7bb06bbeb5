// How a team divides its rows and moves its data.

#include <cmath>
#include <csignal>
#include <deque>
#include <future>
#include <numeric>

#include "gpuherd/common/devices/probes.hpp"
#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/model/protocols/version_check.hpp"
#include "gpuherd/model/protocols/worker_protocol.hpp"
#include "gpuherd/worker/backend.hpp"
#include "gpuherd/worker/steps/division.hpp"
#include "gpuherd/worker/steps/holdings.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

using testing::DoubleEq;
using testing::Optional;

TEST(Division, FollowsSpeedAsFarAsMemoryAllows) {
  EXPECT_THAT(divide({1, 3}, {1, 1}), Optional(ElementsAre(0.25, 0.75)));
  EXPECT_THAT(divide({1, 1, 8}, {1, 1, 0.5}), Optional(ElementsAre(0.25, 0.25, 0.5)));
  EXPECT_EQ(divide({1, 1}, {0.4, 0.5}), std::nullopt);
}

TEST(Division, IsMadeAgainOnlyWhenThatPays) {
  const Timing uneven{{3, 1}};
  EXPECT_THAT(better_division({0.5, 0.5}, uneven, {1, 1}, 10, kGiB),
              Optional(ElementsAre(DoubleEq(0.25), DoubleEq(0.75))));
  EXPECT_EQ(better_division({0.5, 0.5}, uneven, {1, 1}, 1, 100 * kGiB), std::nullopt);
  EXPECT_EQ(better_division({0.5, 0.5}, {{1.05, 1}}, {1, 1}, 1000, 0), std::nullopt);
}

TEST(Division, LeavesOutWhoWouldMakeTheJobLaterUnlessItsMemoryIsNeeded) {
  EXPECT_THAT(better_division({0.5, 0.5}, {{100, 1}}, {1, 1}, 10, 0), Optional(ElementsAre(0, 1)));
  EXPECT_THAT(better_division({0.5, 0.5}, {{1, 1}, 0.9}, {1, 1}, 10, 0),
              Optional(ElementsAre(1, 0)));
  EXPECT_THAT(better_division({0.5, 0.5}, {{100, 1}}, {1, 0.75}, 10, 0),
              Optional(ElementsAre(0.25, 0.75)));
}

TEST(Division, LeavesOutAMemberWithoutRows) {
  EXPECT_THAT(better_division({0.9, 0.1}, {{1, INFINITY}}, {1, 1}, 10, 0),
              Optional(ElementsAre(1, 0)));
}

TEST(Holdings, MoveOnlyWhatIsMissing) {
  Holdings holdings;
  holdings.reset({{{0, 10}}, {{10, 20}}, {{20, 30}}});
  std::vector<Transfer> transfers;
  for (int time = 0; time < 2; ++time)
    holdings.bring({{{0, 12}, {29, 30}}, {{9, 21}}, {{9, 12}}}, 7, transfers);
  std::vector<std::string> said;
  said.reserve(transfers.size());
  for (const auto& [array, bytes, from, to] : transfers)
    said.push_back(
        fmt::format("{}-{} from {} to {:03b}", bytes.begin, bytes.end, from, to.to_ulong()));
  EXPECT_THAT(said, ElementsAre("9-10 from 0 to 110", "10-12 from 1 to 101", "20-21 from 2 to 010",
                                "29-30 from 2 to 001"));
}

// Real workers, all on one device, as a dispatcher would never start them.
class WorkerProcess {
 public:
  WorkerProcess(const DeviceView& view, const std::string& cache)
      : WorkerProcess(environment_for(view), socket_pair(), socket_pair()) {
    send(AssignDevice{.device = {.id = "twin", .views = {view}},
                      .cache_folder = cache,
                      .hang_timeout = std::chrono::minutes(1)});
  }
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() {
    kill();
    process_.reap();
  }

  void kill() const { process_.signal(SIGKILL); }

  void send(const WorkerOrder& order, const std::vector<int>& descriptors = {}) {
    channel_.send(order, descriptors);
  }
  TileEnded await_end() {
    while (true) {
      if (auto report = channel_.receive<TileEnded>(); report.outcome != TileOutcome::under_way)
        return report;
    }
  }

 private:
  static Environment environment_for(const DeviceView& view) {
    Environment environment = Environment::current();
    // This process's OpenCL loader may have cut up the list of drivers in its environment.
    if (view.vendor == Vendor::nvidia) use_only_opencl_driver(environment, "libnvidia-opencl.so.1");
    return environment;
  }

  WorkerProcess(const Environment& environment, std::pair<Fd, Fd> orders, std::pair<Fd, Fd> pulse)
      : channel_(std::move(orders.first)),
        pulse_(std::move(pulse.first)),
        process_(start_child({GPUHERD_PROGRAMS "/gpuherd-worker",
                              {"gpuherd-worker", "serve", "twin", exact_version()},
                              environment,
                              {kNullDevice, 1, 2, orders.second.get(), pulse.second.get()}})) {}

  Channel channel_;
  Fd pulse_;
  Process process_;
};

struct Pairing {
  const char* name;
  DeviceKind kind;
  std::array<Api, 2> apis;
};

class TeamTest : public testing::TestWithParam<Pairing> {
 protected:
  static constexpr std::uint64_t kWidth = 1024;
  static constexpr std::uint64_t kRows = 4096;
  static constexpr std::uint64_t kBytes = kRows * kWidth * sizeof(std::uint32_t);

  void SetUp() override {
    for (const Api api : GetParam().apis) {
      const std::vector<DeviceView> views = probe(api, "").views;
      const auto view = std::ranges::find(views, GetParam().kind, &DeviceView::kind);
      if (view == views.end()) GTEST_SKIP() << "this machine has no such device";
      workers_.emplace_back(*view, folder_.path());
    }
  }

  // Each row becomes the sum of those `halo` above and below it. The first member starts with
  // `first_speed` times the rows of the other.
  StepsSummary run(std::uint64_t halo, std::uint64_t repeat, std::uint64_t first_speed = 1) {
    const std::string body = fmt::format(
        "b[i] = 3 * a[i] + (i >= {0} ? a[i - {0}] : 0) + (i + {0} < {1} ? a[i + {0}] : 0); }}",
        halo * kWidth, kRows * kWidth);
    const KernelSource source{"f",
                              {"__global__ void f(const unsigned* a, unsigned* b) { long i = "
                               "blockIdx.y * 1024 + blockIdx.x * 256 + threadIdx.x;" +
                               body},
                              {"kernel void f(global const uint* a, global uint* b) { long i = "
                               "get_global_id(1) * 1024 + get_global_id(0);" +
                               body}};
    const Fd data = create_shared_memory(2 * kBytes);
    const Fd table = create_shared_memory(2 * kTeamSeatBytes);
    const Mapping mapping = Mapping::shared(data.get(), 2 * kBytes);
    const std::span values(reinterpret_cast<std::uint32_t*>(mapping.bytes().data()),
                           2 * kRows * kWidth);
    std::iota(values.begin(), values.end(), 0);

    using Storage = BoundArray::Storage;
    const BoundArray zeros{Role::in, Storage::zeros, {},           0, kRows,
                           kWidth,   Dtype::uint32,  Dtype::uint32};
    Launch launch{{"",
                   {BoundArray{Role::inout,
                               Storage::buffer,
                               {1},
                               0,
                               kRows,
                               kWidth,
                               Dtype::uint32,
                               Dtype::uint32,
                               false,
                               {},
                               {1},
                               kBytes},
                    zeros}}};
    const KernelCall call{source.id(),
                          {BoundArray{.storage = Storage::named, .use = {halo}},
                           BoundArray{Role::out, Storage::named, {1}}},
                          {{kWidth, kRows}, {256, 1}}};
    launch.steps = {{"a", "b"}, {call, Swap{0, 1}}, repeat};
    complete_launch(launch);
    for (std::uint32_t member = 0; member < 2; ++member) {
      workers_[member].send(AddShare{{1}}, {data.get()});
      workers_[member].send(AddShare{{2}}, {table.get()});
      workers_[member].send(DefineKernel{source});
      workers_[member].send(RunTile{{1},
                                    {1},
                                    GetParam().apis.at(member),
                                    0,
                                    1,
                                    launch,
                                    {{{first_speed, kGiB}, {1, kGiB}}, member, {2}}});
    }
    StepsSummary summary;
    // One that fails leaves the other waiting, as long as nobody drops it.
    const auto await_end = [&](std::size_t member) {
      TileEnded report = workers_[member].await_end();
      if (report.outcome != TileOutcome::done) workers_[1 - member].kill();
      EXPECT_EQ(report.outcome, TileOutcome::done) << report.message;
      return report.summary;
    };
    auto second = std::async(std::launch::async, await_end, 1);
    const std::optional<StepsSummary> first = await_end(0);
    summary = second.get().value_or(first.value_or(summary));
    expect_column(values, halo, repeat, 0);
    expect_column(values, halo, repeat, kWidth - 1);
    return summary;
  }

  static void expect_column(std::span<const std::uint32_t> values, std::uint64_t halo,
                            std::uint64_t repeat, std::uint64_t column) {
    std::vector<std::uint32_t> a(kRows + (2 * halo));
    std::vector<std::uint32_t> b = a;
    for (std::uint64_t row = 0; row < kRows; ++row) a[halo + row] = values[(row * kWidth) + column];
    for (; repeat > 0; --repeat, a.swap(b)) {
      for (std::uint64_t i = halo; i < halo + kRows; ++i)
        b[i] = (3 * a[i]) + a[i - halo] + a[i + halo];
    }
    for (std::uint64_t row = 0; row < kRows; ++row)
      ASSERT_EQ(values[((kRows + row) * kWidth) + column], a[halo + row]) << "in row " << row;
  }

  ScratchFolder folder_;
  std::deque<WorkerProcess> workers_;
};

TEST_P(TeamTest, ExchangesTheHalosAloneAndDirectlyWhereItCan) {
  // The wider takes several rounds.
  for (const std::uint64_t halo : {1, 1500}) {
    const StepsSummary summary = run(halo, 3);
    EXPECT_EQ(summary.exchanged_bytes, halo * 2 * 2 * kWidth * sizeof(std::uint32_t));
    EXPECT_EQ(summary.direct, GetParam().apis[1] == Api::cuda);
  }
}

// Whether it divides again depends on the times; `run` checks the result either way.
TEST_P(TeamTest, ALongRunFromAnUnevenStartIsExact) {
  const StepsSummary summary = run(2, 150, 30);
  EXPECT_EQ(summary.repeats, 150U);
  RecordProperty("divisions", static_cast<int>(summary.divisions));
}

INSTANTIATE_TEST_SUITE_P(
    All, TeamTest,
    testing::Values(Pairing{"TwoCuda", DeviceKind::gpu, {Api::cuda, Api::cuda}},
                    Pairing{"CudaAndOpenCl", DeviceKind::gpu, {Api::cuda, Api::opencl}},
                    Pairing{"TwoCpus", DeviceKind::cpu, {Api::opencl, Api::opencl}}),
    [](const auto& pairing) { return pairing.param.name; });

}  // namespace
}  // namespace gpuherd
