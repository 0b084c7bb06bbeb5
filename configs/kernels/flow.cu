// A fluid that flows past a disc, by the lattice Boltzmann method with nine directions.
// The arrays have the shape (9, height, width). The top of the channel is joined to its bottom.

// Direction 4 is rest, and 8 - q is the opposite of q.
__device__ int along_x(int q) {
  return q % 3 - 1;
}
__device__ int along_y(int q) {
  return q / 3 - 1;
}
__device__ float weight(int q) {
  return q == 4 ? 4.0f / 9 : q % 2 == 1 ? 1.0f / 9 : 1.0f / 36;
}

__device__ float equilibrium(int q, float density, float ux, float uy) {
  const float along = 3 * (along_x(q) * ux + along_y(q) * uy);
  return weight(q) * density * (1 + along + 0.5f * along * along - 1.5f * (ux * ux + uy * uy));
}

#define INFLOW 0.1f

// A slight cross flow starts the vortices sooner.
__global__ void begin(float* f, int width, int height) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  for (int q = 0; q < 9; ++q)
    f[q * size_t(width) * height + size_t(y) * width + x] = equilibrium(q, 1, INFLOW, 0.02f);
}

__constant__ float omega;  // the nearer to 2, the thinner the fluid

__global__ void flow(const float* from, float* to, int width, int height) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  const size_t cells = size_t(width) * height;
  float f[9], density = 0, ux = 0, uy = 0;
#pragma unroll
  for (int q = 0; q < 9; ++q) {
    const int source_x = min(max(x - along_x(q), 0), width - 1);
    const int above = y - along_y(q);
    const int source_y = above < 0 ? height - 1 : above == height ? 0 : above;
    f[q] = from[q * cells + size_t(source_y) * width + source_x];
    density += f[q];
    ux += along_x(q) * f[q];
    uy += along_y(q) * f[q];
  }
  ux /= density;
  uy /= density;

  const int dx = x - height / 2, dy = y - height / 2, radius = height / 12;
  const bool is_in_disc = dx * dx + dy * dy < radius * radius;
  const bool is_at_end = x == 0 || x == width - 1;
#pragma unroll
  for (int q = 0; q < 9; ++q) {
    const float relaxed = f[q] + omega * (equilibrium(q, density, ux, uy) - f[q]);
    to[q * cells + size_t(y) * width + x] = is_at_end    ? equilibrium(q, 1, INFLOW, 0)
                                            : is_in_disc ? f[8 - q]
                                                         : relaxed;
  }
}
