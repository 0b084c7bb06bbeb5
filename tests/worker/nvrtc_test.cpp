// NVRTC needs no GPU, so CUDA kernels are at least compiled wherever there is a toolkit.
#include "gpuherd/worker/cuda/nvrtc.hpp"

#include "gpuherd/worker/cuda/toolkit.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

CompiledKernel compile(const std::string& entry, const std::string& text, int architecture = 80) {
  return cuda::Nvrtc(architecture)
      .compile({entry, {"#line 1 \"mine.cu\"\n" + text, {"-DSCALE=2"}}}, {});
}

template <class... Spellings>
auto HasTypes(Spellings... spellings) {  // NOLINT(readability-identifier-naming): a matcher
  return testing::Field(&CompiledKernel::parameters,
                        ElementsAre(testing::Field(&CompiledParameter::spelling, spellings)...));
}

MATCHER_P(has_bytes, bytes, "") {
  return std::cmp_equal(arg.bytes, bytes);
}

CompiledKernel compile_with(const std::string& text, const std::vector<std::string>& names,
                            CutAxis axis = {}) {
  KernelVariant variant{axis};
  for (const std::string& name : names) variant.constants.push_back({name});
  return cuda::Nvrtc(80).compile({"f", {text}}, variant);
}

TEST(Nvrtc, FindsAnEntryHoweverItIsDeclared) {
  EXPECT_EQ(compile("f", "extern \"C\" __global__ void f(int) {}").symbol, "f");
  EXPECT_EQ(compile("f", "__global__ void f(int) {}").symbol, "_Z1fi");
  EXPECT_THAT(
      compile("n::f<double>",
              "namespace n { template <class T> __global__ void f(const T* __restrict__, T) {} }"),
      HasTypes("double const*", "double"));
}

TEST(Nvrtc, TakesOptionsAndTheHeadersThatKernelsIncludeByHabit) {
  EXPECT_THAT(compile("f",
                      "#include <cuda_runtime.h>\n#include <cstdint>\n#include <math.h>\n#include "
                      "<cuda_fp16.h>\n"
                      "__global__ void f(__half* x, std::uint64_t n) { x[n] = SCALE * M_PI; }"),
              HasTypes("__half*", "unsigned long long"));
}

TEST(Nvrtc, TheIntegerTypesAgreeWithTheToolkitsLibraries) {
  const std::string libraries =
      "#include <curand_kernel.h>\n#include <cooperative_groups.h>\n#include <cub/cub.cuh>\n"
      "#include <cuda_fp16.h>\n";
  const std::string habits = "#include <cstdint>\n#include <cmath>\n#include <cuda.h>\n";
  const std::string kernel = R"(__global__ void f(std::int64_t* x) {
    curandState state;
    curand_init(1, 2, 3, &state);
    cooperative_groups::this_thread_block().sync();
    __shared__ cub::BlockReduce<int64_t, 64>::TempStorage storage;
    *x = cub::BlockReduce<int64_t, 64>(storage).Sum(curand(&state));
  })";
  EXPECT_THAT(compile("f", habits + libraries + kernel), HasTypes("long long*"));
  EXPECT_THAT(compile("f", libraries + habits + kernel), HasTypes("long long*"));
}

TEST(Nvrtc, FusesAKernelHoweverItIsDeclared) {
  const std::string start = R"(#include <cuda_fp16.h>
    #include <cooperative_groups.h>
    #define REST (half a, const T* __restrict__ x, T* y, size_t first, size_t count) \
      { __shared__ T s[4]; s[0] = x[blockIdx.x]; y[gridDim.x] = s[first]; }
  )";
  for (const auto& [entry, text] : std::map<std::string, std::string>{
           {"f", "#define T float\nextern \"C\" __global__ void __launch_bounds__(64) f REST"},
           {"n::f<int>", "namespace n { template <class T> __global__ void f REST }"},
           {"g",
            "#include <iostream>\n#define K __global__\nusing T = char; K void g REST;\n"
            "int main() { std::cout << 1; }"}}) {
    const KernelSource source{entry, {start + text}};
    EXPECT_THAT(cuda::Nvrtc(80).compile(source, {kFused}), HasTypes("unsigned long long const*"));
  }
}

TEST(Toolkit, FindsTheHeadersOfEveryLayout) {
  const auto headers_for = [](const std::string& libraries,
                              const std::vector<std::string>& includes) {
    const ScratchFolder root;
    make_folder(root / libraries, 0700);
    for (const std::string& folder : includes) {
      make_folder(root / folder, 0700);
      root.write(folder + "/cuda_fp16.h", "");
    }
    std::vector<std::string> found;
    for (const std::string& folder : cuda::include_folders(root / libraries)) {
      if (file_exists(folder)) found.push_back(real_path(folder).substr(root.path().size() + 1));
    }
    return found;
  };
  EXPECT_THAT(headers_for("cuda[13]/lib64", {"cuda[13]/include"}), ElementsAre("cuda[13]/include"));
  EXPECT_THAT(headers_for("usr/lib/x86_64-linux-gnu", {"usr/include"}), ElementsAre("usr/include"));
  EXPECT_THAT(headers_for("nvidia/cuda_nvrtc/lib",
                          {"nvidia/cuda_runtime/include", "nvidia/curand/include"}),
              ElementsAre("nvidia/cuda_runtime/include", "nvidia/curand/include"));
}

TEST(Nvrtc, GivesPtxForADeviceNewerThanItself) {
  EXPECT_THAT(compile("f", "__global__ void f() {}", 990).binary, HasSubstr(".entry"));
}

TEST(Nvrtc, ErrorsNameTheUsersFileOrTheMissingEntry) {
  EXPECT_THAT(error_of([] { return compile("f", "\n__global__ void f() { oops; }"); }),
              HasSubstr("mine.cu(2): error"));
  EXPECT_THAT(error_of([] { return compile("f", "__global__ void g() {}"); }),
              HasSubstr("function called \"f\""));
}

TEST(Nvrtc, GivesTheSizesOfParameters) {
  EXPECT_THAT(compile("f", "struct S { char c[21]; }; __global__ void f(S, float2, int*, bool) {}")
                  .parameters,
              ElementsAre(has_bytes(21), has_bytes(8), has_bytes(8), has_bytes(1)));
}

constexpr const char* kWholeProgram = R"(#include <iostream>
#include <helper_of_mine.h>
#include <cuda_profiler_api.h>
#define BOTH __host__ __device__
using namespace std;
BOTH int twice(int x) { return 2 * x; }
int on_the_host(int* x);
namespace mine {
const int kOne = sizeof(char); struct __attribute__((aligned(8))) Pair { int a, b; };
template <int N> __global__ void f(int* x) { x[blockIdx.x] = twice(Pair{N * kOne, '}'}.a) * OOPS; }
template <class T> void start(T* x) { f<1><<<1, 1>>>(x); /* } */ }
template void start<int>(int* x);
}
int main() {
#if 1
  cout << "{" << endl;
#endif
})";

TEST(Nvrtc, LeavesOutTheHostsPartOfAWholeProgram) {
  EXPECT_THAT(compile("mine::f<3>", std::string("#define OOPS 1\n") + kWholeProgram),
              HasTypes("int*"));
  EXPECT_THAT(
      error_of([] { return compile("mine::f<3>", kWholeProgram); }),
      testing::AllOf(HasSubstr("mine.cu(10): error"), HasSubstr("iostream, helper_of_mine.h")));
  EXPECT_THAT(error_of([] { return compile("f", "#include \"typo.h\"\n__global__ void f() {}"); }),
              HasSubstr("open source file \"typo.h\""));
}

TEST(Nvrtc, ACutKernelMayUseTheToolkitsLibrariesButNotAssemblyForItsId) {
  const auto cut = [](const std::string& text) {
    return cuda::Nvrtc(80).compile({"f", {text}}, {1});
  };
  EXPECT_EQ(
      cut("#include <cooperative_groups.h>\n#include <cub/cub.cuh>\n#include <curand_kernel.h>\n"
          "__global__ void f(int* x) { dim3 g = gridDim, b = blockIdx;"
          "x[cooperative_groups::this_grid().thread_rank()] = g.y + b.y; }")
          .cut_axis,
      1U);
  EXPECT_THAT(
      error_of([&] {
        return cut(R"(__global__ void f(int* x) { asm("mov.u32 %0, %%ctaid.y;" : "=r"(*x)); })");
      }),
      HasSubstr("\"split\": false"));
}

TEST(Nvrtc, AVariableThatTheKernelReadsNeedsAValue) {
  const std::string text = R"(
    __constant__ float scale, unused, zero = 0, one = 1; __device__ int flags[3];
    namespace n { static __constant__ double table[2][3]; }
    __device__ __noinline__ float4 g(int i) { return make_float4(n::table[1][i], i, i, i); }
    __global__ void f(float* y) { *y = scale + zero + one + g(y[1]).x + flags[int(y[2])]; }
    __global__ void other(float* y) { *y = unused; }
    int main() { float scale = 2; })";
  const std::vector<std::string> names{"scale", "n::table", "flags"};
  for (const std::string missing : {"scale", "table", "flags"}) {
    std::vector<std::string> others = names;
    std::erase_if(others, [&](const std::string& name) { return name.ends_with(missing); });
    EXPECT_THAT(error_of([&] { return compile_with(text, others); }),
                HasSubstr('"' + missing + "\", which has no value"));
  }
  const CompiledKernel compiled = compile_with(text, names);
  EXPECT_THAT(compiled.constants, ElementsAre(has_bytes(4), has_bytes(48), has_bytes(12)));
  EXPECT_EQ(compiled.constants[1].type, "double");
  EXPECT_FALSE(compiled.has_state());
}

TEST(Nvrtc, OnlyAVariableThatHoldsValuesCanBeSet) {
  const std::string text =
      "const __constant__ int fixed = 1; __constant__ float* p; __global__ void f() {}";
  for (const auto& [name, said] : std::map<std::string, std::string>{
           {"fixed", "is const"}, {"p", "is a pointer"}, {"typo", "variable called \"typo\""}}) {
    EXPECT_THAT(error_of([&, own = name] { return compile_with(text, {own}); }), HasSubstr(said));
  }
}

TEST(Nvrtc, AKernelWhoseBlocksShareAVariableIsNotSplit) {
  const std::string text = "__device__ int n; __global__ void f(int* y) { *y = atomicAdd(&n, 1); }";
  EXPECT_TRUE(compile_with(text, {}).has_state());
  EXPECT_THAT(error_of([&] { return compile_with(text, {}, 0); }), HasSubstr("cannot be split"));
}

TEST(Nvrtc, NoHeaderOfTheUsersIsLeftOutOrReadBehindItsBack) {
  const std::string rest = "\n__global__ void f() {}\nint main() {}";
  EXPECT_THAT(error_of([&] { return compile("f", "#include \"sizes.h\"" + rest); }),
              HasSubstr("the header \"sizes.h\" is missing"));
  EXPECT_THAT(error_of([&] { return compile("f", "#define H <math.h>\n#include H" + rest); }),
              HasSubstr("does not follow the include of H"));
  compile("f", "#include \"cuda_fp16.h\"\n#ifdef NEVER\n#include H\n#endif" + rest);
}

TEST(Nvrtc, CompilesTheExamples) {
  for (const std::string name :
       {"axpy", "mandelbrot", "nearest", "heat", "matmul", "histogram", "noise"}) {
    const KernelSource source =
        load_kernel({name, name + ".cu"}, GPUHERD_SOURCE "/configs/kernels");
    EXPECT_THAT(cuda::Nvrtc(80).compile(source, {0}).symbol, HasSubstr(name));
  }
}

}  // namespace
}  // namespace gpuherd
