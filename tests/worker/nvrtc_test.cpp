// NVRTC needs no GPU, so CUDA kernels are at least compiled wherever there is a toolkit.
#include "gpuherd/worker/cuda/nvrtc.hpp"

#include "gpuherd/worker/cuda/toolkit.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

CompiledKernel compile(const std::string& entry, const std::string& text, int architecture = 80) {
  return cuda::Nvrtc(architecture)
      .compile({entry, {"#line 1 \"mine.cu\"\n" + text, {"-DSCALE=2"}}});
}

TEST(Nvrtc, FindsAnEntryHoweverItIsDeclared) {
  EXPECT_EQ(compile("f", "extern \"C\" __global__ void f(int) {}").symbol, "f");
  EXPECT_EQ(compile("f", "__global__ void f(int) {}").symbol, "_Z1fi");
  EXPECT_THAT(
      compile("n::f<double>",
              "namespace n { template <class T> __global__ void f(const T* __restrict__, T) {} }")
          .parameter_types,
      ElementsAre("double const*", "double"));
}

TEST(Nvrtc, TakesOptionsAndTheHeadersThatKernelsIncludeByHabit) {
  EXPECT_THAT(compile("f",
                      "#include <cuda_runtime.h>\n#include <cstdint>\n#include <math.h>\n#include "
                      "<cuda_fp16.h>\n"
                      "__global__ void f(__half* x, std::uint64_t n) { x[n] = SCALE * M_PI; }")
                  .parameter_types,
              ElementsAre("__half*", "unsigned long long"));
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
  EXPECT_THAT(compile("f", habits + libraries + kernel).parameter_types, ElementsAre("long long*"));
  EXPECT_THAT(compile("f", libraries + habits + kernel).parameter_types, ElementsAre("long long*"));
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

TEST(Nvrtc, CompilesTheExamples) {
  for (const auto& [file, entry] :
       {std::pair{"axpy.cu", "axpy"}, {"mandelbrot.cu", "mandelbrot"}, {"nearest.cu", "nearest"}}) {
    const KernelSource source = load_kernel({entry, file}, GPUHERD_SOURCE "/configs/kernels");
    EXPECT_THAT(cuda::Nvrtc(80).compile(source).symbol, HasSubstr(entry));
  }
}

}  // namespace
}  // namespace gpuherd
