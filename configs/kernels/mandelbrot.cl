// For each pixel, the steps until its orbit escapes. There is no input: `first` says where the tile
// lies. Nothing is fused, so that every device draws the same picture.
#pragma OPENCL FP_CONTRACT OFF

kernel void mandelbrot(uint width, uint height, uint most_steps, global uint* steps, ulong first,
                       ulong count) {
  const ulong i = get_global_id(0);
  if (i >= count) return;
  const float scale = 3.2f / width;
  const float cx = (first + i) % width * scale - 2.3f;
  const float cy = ((first + i) / width - 0.5f * height) * scale;
  float x = 0;
  float y = 0;
  uint step = 0;
  for (; step < most_steps; ++step) {
    const float xx = x * x;
    const float yy = y * y;
    if (xx + yy > 4) break;
    y = (x + x) * y + cy;
    x = xx - yy + cx;
  }
  steps[i] = step;
}
