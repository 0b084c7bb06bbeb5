// For each pixel, the steps until its orbit escapes. There is no input: `first` says where the tile
// lies. The intrinsics keep the compiler from fusing, so that every device draws the same picture.
__global__ void mandelbrot(unsigned width, unsigned height, unsigned most_steps, unsigned* steps,
                           unsigned long long first, unsigned long long count) {
  const unsigned long long i = blockIdx.x * 1ULL * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float scale = 3.2f / width;
  const float cx = __fmul_rn((first + i) % width, scale) - 2.3f;
  const float cy = __fmul_rn((first + i) / width - 0.5f * height, scale);
  float x = 0;
  float y = 0;
  unsigned step = 0;
  for (; step < most_steps; ++step) {
    const float xx = __fmul_rn(x, x);
    const float yy = __fmul_rn(y, y);
    if (xx + yy > 4) break;
    y = __fmul_rn(x + x, y) + cy;
    x = xx - yy + cx;
  }
  steps[i] = step;
}
