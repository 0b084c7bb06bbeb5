// One suite that every back end passes. One without a device reports itself skipped.
#include "gpuherd/worker/backend.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/worker/signature.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

struct Target {
  const char* name;
  Api api;
  DeviceKind kind;
};

template <class Real>
std::vector<Real> awkward_values(std::size_t count) {
  using Limits = std::numeric_limits<Real>;
  std::vector<Real> values{0,
                           -Real{0},
                           1,
                           -1,
                           Limits::denorm_min(),
                           Limits::min() / 3,
                           Limits::min(),
                           Limits::max(),
                           Limits::infinity(),
                           -Limits::infinity(),
                           Limits::quiet_NaN()};
  std::mt19937_64 random(count);
  while (values.size() < count) {
    const std::uint64_t bits = random();
    std::memcpy(&values.emplace_back(), &bits, sizeof(Real));
  }
  values.resize(count);
  return values;
}

template <class Real>
std::size_t wrong_roots(std::span<const Real> input, std::span<const Real> output) {
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < input.size(); ++i) {
    const Real root = std::sqrt(input[i]);
    const bool right = std::isnan(root)
                           ? std::isnan(output[i])
                           : root == output[i] && std::signbit(root) == std::signbit(output[i]);
    wrong += right ? 0 : 1;
  }
  return wrong;
}

class BackendTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    std::vector<DeviceView> views = probe(GetParam().api, "").views;
    std::erase_if(views, [](const DeviceView& view) { return view.kind != GetParam().kind; });
    if (views.empty()) GTEST_SKIP() << "this machine has no such device";
    view_ = std::ranges::max(views, {}, &DeviceView::multiprocessors);
    backend_ = open_backend(view_);
  }

  // Returns all of the output array, which starts as `output`.
  template <class In, class Out>
  std::vector<Out> run(const Kernel& kernel, const std::vector<In>& input, std::vector<Out> output,
                       std::uint64_t first = 0) {
    const auto in = backend_->allocate(sizeof(In) * input.size(), 0);
    const auto out = backend_->allocate(sizeof(Out) * output.size(), 0);
    const auto stream = backend_->make_stream();
    stream->upload(*in, 0, std::as_bytes(std::span(input)));
    stream->upload(*out, 0, std::as_bytes(std::span(output)));
    stream->launch(kernel,
                   std::vector<KernelArgument>{DeviceArray{in.get()}, DeviceArray{out.get()}}, {},
                   {first, first + input.size()});
    stream->download(std::as_writable_bytes(std::span(output)), *out, 0);
    stream->wait();
    return output;
  }

  template <class Real>
  void expect_exact_roots(std::size_t count) {
    const auto kernel =
        backend_->load_built_in("sqrt", sizeof(Real) == 4 ? Dtype::float32 : Dtype::float64);
    const std::vector<Real> input = awkward_values<Real>(count);
    const std::vector<Real> output = run(*kernel, input, std::vector<Real>(count + 8, -7));
    EXPECT_EQ(wrong_roots<Real>(input, output), 0U) << "of " << count;
    EXPECT_THAT(std::span(output).last(8), testing::Each(Real{-7})) << "past " << count;
  }

  static KernelSource source(const std::string& cuda, const std::string& opencl) {
    return {"f", {"#line 1 \"mine.cu\"\n" + cuda}, {"#line 1 \"mine.cl\"\n" + opencl}};
  }

  CompiledKernel compile(const KernelSource& source) { return backend_->compile(source, {}); }

  DeviceView view_;
  std::unique_ptr<Backend> backend_;
};

TEST_P(BackendTest, SquareRootsAreExactAtEverySize) {
  for (const std::size_t count : {1, 2, 3, 5, 1023, 1024, 1025, 1'000'003}) {
    expect_exact_roots<float>(count);
    expect_exact_roots<double>(count);
  }
}

TEST_P(BackendTest, AWiderLaunchMayFollowOneThatStillRunsOnAnotherStream) {
  const auto kernel = backend_->load(
      compile(source("__global__ void f(volatile int* y, size_t first, size_t count) { if "
                     "(blockIdx.x + threadIdx.x == 0) while (*y < first) *y = *y + 1; }",
                     "kernel void f(global volatile int* y, ulong first, ulong count) { if "
                     "(get_global_id(0) == 0) while (*y < first) *y = *y + 1; }")),
      0);
  struct Launched {
    std::unique_ptr<DeviceMemory> counter;
    std::unique_ptr<Stream> stream;
    int steps = 0;
  };
  std::vector<Launched> launches;
  for (const int blocks : {1, 2, 3}) {
    const int steps = blocks * (GetParam().kind == DeviceKind::cpu ? 20'000'000 : 1000);
    launches.push_back({backend_->allocate(sizeof(int), 0), backend_->make_stream(), steps});
  }
  std::uint64_t rows = 0;
  for (const auto& [counter, stream, steps] : launches) {
    stream->fill(*counter, 0, sizeof(int), {});
    stream->launch(*kernel, std::vector<KernelArgument>{DeviceArray{counter.get()}}, {},
                   {static_cast<std::uint64_t>(steps), steps + (rows += 256)});
  }
  for (const auto& [counter, stream, steps] : launches) {
    int counted = 0;
    stream->download(std::as_writable_bytes(std::span(&counted, 1)), *counter, 0);
    stream->wait();
    EXPECT_EQ(counted, steps);
  }
}

TEST_P(BackendTest, AFoldedGridReachesItsTail) {
  backend_ = open_backend(view_, 7);
  expect_exact_roots<float>(100'003);
  expect_exact_roots<double>(100'003);
  if (GetParam().kind != DeviceKind::gpu) return;
  backend_ = open_backend(view_, 65'535);
  expect_exact_roots<float>((std::size_t{65'537} * 1024) + 3);
}

TEST_P(BackendTest, WorksInHostMemoryAtAnyOffset) {
  if (backend_->host_access() == HostAccess::none) GTEST_SKIP() << "this back end always copies";
  constexpr std::size_t kCount = 5001;
  const auto pinned = backend_->allocate_pinned(kMiB);
  const std::span floats(reinterpret_cast<float*>(pinned->bytes().data()), kMiB / sizeof(float));
  const auto kernel = backend_->load_built_in("sqrt", Dtype::float32);
  const auto stream = backend_->make_stream();
  for (std::size_t offset = 0; offset < 4; ++offset) {
    const std::span<float> input = floats.subspan(offset, kCount);
    const std::span<float> output = floats.subspan((2 * kCount) + (3 * offset), kCount);
    std::ranges::copy(awkward_values<float>(kCount), input.begin());
    std::ranges::fill(output, -7.0F);
    stream->launch(*kernel,
                   std::vector<KernelArgument>{HostArray{std::as_writable_bytes(input)},
                                               HostArray{std::as_writable_bytes(output), true}},
                   {}, {0, kCount});
    stream->wait();
    EXPECT_EQ(wrong_roots<float>(input, output), 0U);
  }
}

TEST_P(BackendTest, AUsersKernelGetsAll64BitsOfFirst) {
  const CompiledKernel compiled = compile(
      source("#include <stdint.h>\n__global__ void f(const int* in, uint64_t* out, uint64_t first, "
             "size_t count) {"
             "size_t i = blockIdx.x * blockDim.x + threadIdx.x; if (i < count) out[i] = first + i "
             "+ in[i]; }",
             "kernel void f(global const int* in, global ulong* out, ulong first, ulong count) {"
             "size_t i = get_global_id(0); if (i < count) out[i] = first + i + in[i]; }"));
  constexpr std::uint64_t kFirst = std::uint64_t{5} << 32U;
  EXPECT_THAT(run(*backend_->load(compiled, 32), std::vector{10, 20}, std::vector<std::uint64_t>(3),
                  kFirst),
              ElementsAre(kFirst + 10, kFirst + 21, 0));

  const Signature signature("f", compiled);
  const auto check = [&](std::vector<BoundArgument> arguments) {
    return signature.check({"f", std::move(arguments)});
  };
  const BoundArray in{.dtype = Dtype::int32};
  const BoundArray out{.role = Role::out, .dtype = Dtype::uint64};
  check({in, out});
  EXPECT_THAT(error_of([&] { check({BoundArray{}, out}); }),
              HasSubstr("argument 1 is an array of float32"));
  EXPECT_THAT(error_of([&] { check({Scalar{Dtype::int32}, out}); }),
              HasSubstr("a scalar of int32"));
  EXPECT_THAT(error_of([&] { check({BoundArray{.role = Role::out, .dtype = Dtype::int32}, out}); }),
              HasSubstr("an \"out\" array"));
  EXPECT_THAT(error_of([&] { check({out}); }),
              HasSubstr("has 4 parameters, but it is called with 3"));
  EXPECT_THAT(error_of([&] { return backend_->load(compiled, 100'000); }),
              HasSubstr("\"block\" is 100000"));
}

TEST_P(BackendTest, CompileErrorsPointAtTheUsersLine) {
  EXPECT_THAT(error_of([&] {
                return compile(
                    source("\n\n__global__ void f() { oops; }", "\n\nkernel void f() { oops; }"));
              }),
              testing::AllOf(testing::ContainsRegex("mine.c[ul].3"), HasSubstr("oops")));
  EXPECT_THAT(error_of([&] {
                return compile(
                    source("__global__ void g() {}", "kernel void g(global int* x) { *x = 1; }"));
              }),
              HasSubstr("called \"f\""));
}

TEST_P(BackendTest, TooMuchMemoryIsAnErrorThatItRecoversFrom) {
  EXPECT_THROW(backend_->allocate(std::size_t{1} << 50U, 0), OutOfMemory);
  expect_exact_roots<float>(100);
}

TEST_P(BackendTest, RefusesADeviceOfAnotherIdentity) {
  view_.uuid = "GPU-00000000-1111-2222-3333-444444444444";
  EXPECT_THROW(open_backend(view_), DeviceUnusable);
}

INSTANTIATE_TEST_SUITE_P(All, BackendTest,
                         testing::Values(Target{"Cuda", Api::cuda, DeviceKind::gpu},
                                         Target{"OpenClGpu", Api::opencl, DeviceKind::gpu},
                                         Target{"OpenClCpu", Api::opencl, DeviceKind::cpu}),
                         [](const auto& target) { return target.param.name; });

}  // namespace
}  // namespace gpuherd
