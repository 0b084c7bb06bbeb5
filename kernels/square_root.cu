// Each thread takes 16 bytes, the widest access there is: four floats or two doubles.
#include <cstdint>

#include "grid.hpp"

namespace {

__device__ float root(float x) {
  return __fsqrt_rn(x);
}

__device__ double root(double x) {
  return __dsqrt_rn(x);
}

__device__ float4 root(float4 v) {
  return {root(v.x), root(v.y), root(v.z), root(v.w)};
}

__device__ double2 root(double2 v) {
  return {root(v.x), root(v.y)};
}

template <class Vector, class Real>
__device__ void square_roots(const Real* __restrict__ in, Real* __restrict__ out,
                             std::uint64_t count, unsigned grid_row) {
  constexpr std::uint64_t kWidth = sizeof(Vector) / sizeof(Real);
  const gpuherd::Grid grid{blockDim.x, gridDim.x, gridDim.y};
  const std::uint64_t start = kWidth * thread_number(grid, blockIdx.x, grid_row, threadIdx.x);
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(in) | reinterpret_cast<std::uintptr_t>(out);
  if (addresses % sizeof(Vector) == 0 && start + kWidth <= count) {
    *reinterpret_cast<Vector*>(out + start) = root(*reinterpret_cast<const Vector*>(in + start));
    return;
  }
  for (std::uint64_t i = start; i < start + kWidth && i < count; ++i) out[i] = root(in[i]);
}

// Each row of the grid is one job. The table lies across the bus, so a block reads its part once.
template <class Vector, class Real>
__device__ void fused_square_roots(const std::uint64_t* table) {
  constexpr unsigned kWords = 4;
  __shared__ std::uint64_t job[kWords];
  if (threadIdx.x < kWords) job[threadIdx.x] = table[kWords * blockIdx.y + threadIdx.x];
  __syncthreads();
  square_roots<Vector>(reinterpret_cast<const Real*>(job[0]), reinterpret_cast<Real*>(job[1]),
                       job[3], 0);
}

}  // namespace

extern "C" __global__ void sqrt_float32(const float* in, float* out, std::uint64_t /*first*/,
                                        std::uint64_t count) {
  square_roots<float4>(in, out, count, blockIdx.y);
}

extern "C" __global__ void sqrt_float64(const double* in, double* out, std::uint64_t /*first*/,
                                        std::uint64_t count) {
  square_roots<double2>(in, out, count, blockIdx.y);
}

extern "C" __global__ void sqrt_fused_float32(const std::uint64_t* table) {
  fused_square_roots<float4, float>(table);
}

extern "C" __global__ void sqrt_fused_float64(const std::uint64_t* table) {
  fused_square_roots<double2, double>(table);
}
