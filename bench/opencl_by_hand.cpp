// Small jobs through plain OpenCL enqueues, on the first GPU. Usage: SQUARE_ROOT_FILE AXPY_FILE
#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120

#include <fstream>
#include <sstream>

#include <CL/opencl.hpp>

#include "measure.hpp"

int main(int argc, char** argv) try {
  using namespace bench;
  constexpr std::size_t kJobs = 2 * kSlices;
  constexpr std::size_t kBytes = kSmallJob * sizeof(float);
  if (argc != 3) throw std::runtime_error("this is a part of bench/run.py");
  std::ostringstream source;
  source << std::ifstream(argv[1]).rdbuf() << std::ifstream(argv[2]).rdbuf();
  const cl::Context context(CL_DEVICE_TYPE_GPU);
  const cl::CommandQueue queue(context);
  const cl::Program program(context, source.str());
  program.build("-DREAL=float -DWIDTH=4 -cl-fp32-correctly-rounded-divide-sqrt");

  const cl::Buffer pinned(context, CL_MEM_ALLOC_HOST_PTR, 2 * kSlices * kBytes);
  auto* in = static_cast<float*>(
      queue.enqueueMapBuffer(pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, 2 * kSlices * kBytes));
  float* out = in + (kSlices * kSmallJob);
  fill_randomly(in, kSlices * kSmallJob);
  const cl::Buffer x(context, CL_MEM_READ_ONLY, kBytes);
  const cl::Buffer y(context, CL_MEM_WRITE_ONLY, kBytes);
  cl::Kernel kernel(program, "each_element");
  kernel.setArg(0, x);
  kernel.setArg(1, y);
  kernel.setArg(2, cl_ulong{0});
  kernel.setArg(3, cl_ulong{kSmallJob});

  cl::Kernel axpy(program, "axpy");
  axpy.setArg(0, 1.0F);
  axpy.setArg(1, x);
  axpy.setArg(2, x);
  axpy.setArg(3, y);
  axpy.setArg(4, cl_ulong{0});
  axpy.setArg(5, cl_ulong{kSmallJob});

  const auto jobs_per_second = [&](const cl::Kernel& used, std::size_t threads, bool copies) {
    return kJobs / median_of(3, [&] {
             for (std::size_t job = 0; job < kJobs; ++job) {
               const std::size_t at = job % kSlices * kSmallJob;
               if (copies) queue.enqueueWriteBuffer(x, CL_FALSE, 0, kBytes, in + at);
               queue.enqueueNDRangeKernel(used, cl::NullRange, threads, 256);
               if (copies) queue.enqueueReadBuffer(y, CL_FALSE, 0, kBytes, out + at);
             }
             queue.finish();
           });
  };
  report("pipelined: OpenCL by hand, jobs/s", jobs_per_second(kernel, kSmallJob / 4, true));
  check_roots(in, out, kSlices * kSmallJob);
  report("pipelined: OpenCL by hand without copies, launches/s",
         jobs_per_second(kernel, kSmallJob / 4, false));
  report("OpenCL by hand: a user's kernel pipelined, jobs/s",
         jobs_per_second(axpy, kSmallJob, true));
  check_doubles(in, out, kSlices * kSmallJob);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
