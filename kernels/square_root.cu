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
                             std::uint64_t count) {
  constexpr std::uint64_t kWidth = sizeof(Vector) / sizeof(Real);
  const gpuherd::Grid grid{blockDim.x, gridDim.x, gridDim.y};
  const std::uint64_t start = kWidth * thread_number(grid, blockIdx.x, blockIdx.y, threadIdx.x);
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(in) | reinterpret_cast<std::uintptr_t>(out);
  if (addresses % sizeof(Vector) == 0 && start + kWidth <= count) {
    *reinterpret_cast<Vector*>(out + start) = root(*reinterpret_cast<const Vector*>(in + start));
    return;
  }
  for (std::uint64_t i = start; i < start + kWidth && i < count; ++i) out[i] = root(in[i]);
}

}  // namespace

extern "C" __global__ void sqrt_float32(const float* in, float* out, std::uint64_t /*first*/,
                                        std::uint64_t count) {
  square_roots<float4>(in, out, count);
}

extern "C" __global__ void sqrt_float64(const double* in, double* out, std::uint64_t /*first*/,
                                        std::uint64_t count) {
  square_roots<double2>(in, out, count);
}
