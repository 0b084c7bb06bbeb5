// k-means for points in the unit square. Their coordinates are summed as integers, in 4,096ths, so
// that the result is the same however the points are divided.

// Gives each point its nearest centre, and adds it to that centre's x, y and count.
kernel void assign(global const float2* points, uint count, global const float2* centres, int k,
                   global int* labels, global uint* sums) {
  const uint i = get_global_id(0);
  if (i >= count) return;
  int best = 0;
  for (int c = 1; c < k; ++c) {
    if (distance(points[i], centres[c]) < distance(points[i], centres[best])) best = c;
  }
  labels[i] = best;
  atomic_add(&sums[3 * best], (uint)(4096 * points[i].x));
  atomic_add(&sums[3 * best + 1], (uint)(4096 * points[i].y));
  atomic_inc(&sums[3 * best + 2]);
}

// One work-item for each centre.
kernel void recentre(global const uint* sums, global float2* centres, global float* moved) {
  const int c = get_global_id(0);
  const float scale = 4096.0f * sums[3 * c + 2];
  const float2 mean = scale > 0 ? (float2)(sums[3 * c], sums[3 * c + 1]) / scale : centres[c];
  moved[c] = distance(mean, centres[c]);
  centres[c] = mean;
}
