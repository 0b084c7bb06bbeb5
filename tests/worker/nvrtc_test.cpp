// NVRTC needs no GPU, so CUDA kernels are at least compiled wherever there is a toolkit.
#include "gpuherd/worker/cuda/nvrtc.hpp"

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
              ElementsAre("__half*", "unsigned long"));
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
