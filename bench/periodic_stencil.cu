// Diffusion in a periodic cube, whose side is a power of two.
__global__ void periodic(const float* t, float* u, int n) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  const int z = blockIdx.z * blockDim.z + threadIdx.z;
  const auto at = [=](int i, int j, int k) {
    return (size_t(k & (n - 1)) * n + (j & (n - 1))) * n + (i & (n - 1));
  };
  u[at(x, y, z)] =
      0.125f * (2 * t[at(x, y, z)] + t[at(x - 1, y, z)] + t[at(x + 1, y, z)] + t[at(x, y - 1, z)] +
                t[at(x, y + 1, z)] + t[at(x, y, z - 1)] + t[at(x, y, z + 1)]);
}
