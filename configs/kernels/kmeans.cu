// k-means for points in the unit square. Their coordinates are summed as integers, in 4,096ths, so
// that the result is the same however the points are divided.

// Gives each point its nearest centre, and adds it to that centre's x, y and count.
__global__ void assign(const float2* points, unsigned count, const float2* centres, int k,
                       int* labels, unsigned* sums) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float2 point = points[i];
  int best = 0;
  float least = 3;
  for (int c = 0; c < k; ++c) {
    const float distance = hypotf(point.x - centres[c].x, point.y - centres[c].y);
    if (distance < least) least = distance, best = c;
  }
  labels[i] = best;
  atomicAdd(&sums[3 * best], unsigned(4096 * point.x));
  atomicAdd(&sums[3 * best + 1], unsigned(4096 * point.y));
  atomicAdd(&sums[3 * best + 2], 1);
}

// One thread for each centre.
__global__ void recentre(const unsigned* sums, float2* centres, float* moved) {
  const int c = threadIdx.x;
  const float scale = 4096.0f * sums[3 * c + 2];
  const float2 mean =
      scale > 0 ? make_float2(sums[3 * c] / scale, sums[3 * c + 1] / scale) : centres[c];
  moved[c] = hypotf(mean.x - centres[c].x, mean.y - centres[c].y);
  centres[c] = mean;
}
