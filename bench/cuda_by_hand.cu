// The ceilings and the hand-written peers, in one process, with gpuherd's own kernels.
#include <cuda_runtime.h>

#include <array>
#include <thread>

#include "../configs/kernels/axpy.cu"
#include "../configs/kernels/flow.cu"
#include "../configs/kernels/heat.cu"
#include "../configs/kernels/mandelbrot.cu"
#include "../configs/kernels/matmul.cu"
#include "../kernels/square_root.cu"
#include "measure.hpp"
#include "periodic_stencil.cu"

namespace {

using namespace bench;

constexpr std::size_t kCount = kGibibyteOfFloats;
constexpr std::size_t kBytes = kCount * sizeof(float);
using Streams = std::array<cudaStream_t, 4>;

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

template <class T>
T* on_device(std::size_t count) {
  T* address = nullptr;
  check(cudaMalloc(&address, count * sizeof(T)));
  return address;
}

template <class T>
T* pinned(std::size_t count) {
  T* address = nullptr;
  check(cudaMallocHost(&address, count * sizeof(T)));
  return address;
}

void copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream = nullptr) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

void roots(const float* in, float* out, std::size_t count, cudaStream_t stream = nullptr) {
  sqrt_float32<<<count / 1024, 256, 0, stream>>>(in, out, 0, count);
}

template <class Work>
double gpu_seconds(int repeats, Work work) {
  return median_of(repeats, [&] {
    work();
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
  });
}

void measure_on_gpu(const float* in, float* out, const Streams& streams) {
  float* x = on_device<float>(kCount);
  float* y = on_device<float>(kCount);
  copy(x, in, kBytes);
  const auto gigabytes_per_second = [](auto work) {
    return 20e-9 * kBytes / gpu_seconds(21, [&] {
             for (int i = 0; i < 10; ++i) work();
           });
  };
  report("resident: device-to-device copy, GB/s",
         gigabytes_per_second([&] { copy(y, x, kBytes); }));
  report("resident: square root, GB/s", gigabytes_per_second([&] { roots(x, y, kCount); }));
  check(cudaMemcpy(out, y, kBytes, cudaMemcpyDefault));
  check_roots(in, out, kCount);

  report("1 GiB: by hand, kernel on pinned memory, ms",
         1e3 * gpu_seconds(11, [&] { roots(in, out, kCount); }));
  check_roots(in, out, kCount);
  report("1 GiB: by hand, four streams, ms",
         1e3 * gpu_seconds(11, [&] {
           constexpr std::size_t kTile = 1 << 21;
           for (std::size_t at = 0; at < kCount; at += kTile) {
             const cudaStream_t stream = streams[at / kTile % streams.size()];
             copy(x + at, in + at, kTile * sizeof(float), stream);
             roots(x + at, y + at, kTile, stream);
             copy(out + at, y + at, kTile * sizeof(float), stream);
           }
         }));
  check_roots(in, out, kCount);
}

void measure_small_jobs(const Streams& streams) {
  constexpr std::size_t kJobs = 100'000;
  float* in = pinned<float>(kSlices * kSmallJob);
  float* out = pinned<float>(kSlices * kSmallJob);
  fill_randomly(in, kSlices * kSmallJob);
  const std::vector<double> trips = times_of(20'000, [&] {
    roots(in, out, kSmallJob, streams[0]);
    check(cudaStreamSynchronize(streams[0]));
  });
  report_trips("by hand: round trip", trips);
  check_roots(in, out, kSmallJob);

  double best = 0;
  for (const std::size_t used : {std::size_t{1}, streams.size()}) {
    best = std::max(best, kJobs / gpu_seconds(3, [&] {
                            for (std::size_t job = 0; job < kJobs; ++job) {
                              const std::size_t at = job % kSlices * kSmallJob;
                              axpy<<<kSmallJob / 256, 256, 0, streams[job % used]>>>(
                                  1, in + at, in + at, out + at, 0, kSmallJob);
                            }
                          }));
    check_doubles(in, out, kSlices * kSmallJob);
  }
  report("by hand: a user's kernel pipelined, jobs/s", best);
}

void measure_plain_ways(const float* pinned_input) {
  const std::vector<float> in(pinned_input, pinned_input + kCount);
  std::vector<float> out(kCount);
  report("1 GiB: allocate, copy, launch, copy, ms", 1e3 * gpu_seconds(3, [&] {
                                                      float* x = on_device<float>(2 * kCount);
                                                      copy(x, in.data(), kBytes);
                                                      roots(x, x + kCount, kCount);
                                                      copy(out.data(), x + kCount, kBytes);
                                                      check(cudaFree(x));
                                                    }));
  check_roots(in.data(), out.data(), kCount);
  report("1 GiB: all CPU cores, ms",
         1e3 * median_of(7, [&] {
           std::vector<std::thread> threads;
           const std::size_t parts = std::thread::hardware_concurrency();
           for (std::size_t part = 0; part < parts; ++part) {
             threads.emplace_back([=, x = in.data(), y = out.data()] {
               for (std::size_t i = kCount * part / parts; i < kCount * (part + 1) / parts; ++i)
                 y[i] = std::sqrt(x[i]);
             });
           }
           for (std::thread& thread : threads) thread.join();
         }));
  check_roots(in.data(), out.data(), kCount);
}

// The best of one launch with one copy, and of tiles whose copies overlap the computing.
void measure_mandelbrot(const Streams& streams) {
  const Picture picture = kGpuPicture;
  unsigned* steps = on_device<unsigned>(picture.pixels());
  unsigned* out = pinned<unsigned>(picture.pixels());
  double best = 1e9;
  for (const std::size_t tiles : {1, 12, 48}) {
    best =
        std::min(best, gpu_seconds(7, [&] {
                   const std::size_t rows = picture.pixels() / tiles;
                   for (std::size_t tile = 0; tile < tiles; ++tile) {
                     const cudaStream_t stream = streams[tile % streams.size()];
                     mandelbrot<<<rows / 256, 256, 0, stream>>>(
                         picture.width, picture.height, picture.most_steps, steps + tile * rows,
                         tile * rows, rows);
                     copy(out + tile * rows, steps + tile * rows, rows * sizeof(unsigned), stream);
                   }
                 }));
  }
  report("ms", 1e3 * best);
  report("checksum", checksum(out, picture.pixels()));
}

// `launch` gets the array to read, the one to write, and their side.
template <class Launch>
void measure_steps(const Field& field, cudaStream_t stream, Launch launch) {
  const std::size_t count = field.count;
  float* start = pinned<float>(count);
  float* end = pinned<float>(count);
  float* t = on_device<float>(count);
  float* u = on_device<float>(count);
  fill_with_pattern(start, count, field.level);
  report_further_steps(field, end, [&](int steps) {
    copy(t, start, count * sizeof(float), stream);
    for (int step = 0; step < steps; ++step) {
      launch(t, u, field.side);
      std::swap(t, u);
    }
    copy(end, t, count * sizeof(float), stream);
    check(cudaStreamSynchronize(stream));
  });
}

void measure_matmul() {
  constexpr int kSide = kLargeSide;
  constexpr std::size_t kCells = std::size_t{kSide} * kSide;
  float* host = pinned<float>(3 * kCells);
  float* device = on_device<float>(3 * kCells);
  fill_with_pattern(host, 2 * kCells);
  report("ms", 1e3 * gpu_seconds(7, [&] {
                 copy(device, host, 2 * kCells * sizeof(float));
                 matmul<<<dim3(kSide / 16, kSide / 16), dim3(16, 16)>>>(
                     kSide, device, device + kCells, device + 2 * kCells);
                 copy(host + 2 * kCells, device + 2 * kCells, kCells * sizeof(float));
               }));
  report("checksum", checksum(host + 2 * kCells, kCells));
}

}  // namespace

int main(int argc, char** argv) {
  Streams streams;
  for (cudaStream_t& stream : streams)
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const std::string part = argc > 1 ? argv[1] : "sqrt";
  if (part == "mandelbrot") measure_mandelbrot(streams);
  if (part == "small") measure_small_jobs(streams);
  if (part == "matmul") measure_matmul();
  const cudaStream_t stream = streams[0];
  if (part == "heat") {
    for (const Field& plate : plates()) {
      measure_steps(plate, stream, [=](const float* t, float* u, int n) {
        heat<<<dim3(n / 32, n / 8), dim3(32, 8), 0, stream>>>(t, u, n);
      });
    }
  }
  if (part == "periodic") {
    measure_steps(gpu_cube(), stream, [=](const float* t, float* u, int n) {
      periodic<<<dim3(n / 64, n / 4, n), dim3(64, 4), 0, stream>>>(t, u, n);
    });
    check(cudaMemcpyToSymbol(omega, &kOmega, sizeof kOmega));
    measure_steps(gpu_channel(), stream, [=](const float* f, float* g, int n) {
      flow<<<dim3(n / 64, n / 4), dim3(64, 4), 0, stream>>>(f, g, n, n);
    });
  }
  if (part != "sqrt" && part != "sqrt-on-gpu") return 0;
  float* in = pinned<float>(kCount);
  fill_randomly(in, kCount);
  measure_on_gpu(in, pinned<float>(kCount), streams);
  if (part == "sqrt") measure_plain_ways(in);
}
