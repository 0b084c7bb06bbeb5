// One explicit step of heat diffusion on an n x n plate, whose rim keeps its temperature.
__global__ void heat(const float* t, float* u, int n) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= n || y >= n) return;
  const size_t i = size_t(y) * n + x;
  const bool on_rim = x == 0 || y == 0 || x == n - 1 || y == n - 1;
  u[i] = on_rim ? t[i] : 0.2f * (t[i] + t[i - 1] + t[i + 1] + t[i - n] + t[i + n]);
}

// A hot ring and a hot bar on a cold plate.
__global__ void plate(float* t, int n) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= n || y >= n) return;
  const float from_ring = fabsf(hypotf(x - 0.4f * n, y - 0.45f * n) - 0.22f * n);
  const bool in_bar = abs(4 * x - 3 * n) < n / 8 && abs(2 * y - n) < 2 * n / 3;
  t[size_t(y) * n + x] = from_ring < 0.02f * n || in_bar ? 100 : 0;
}
