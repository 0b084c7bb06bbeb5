#include "coordinate.h"

// Makes points to search among. A row is a point of three coordinates.
__global__ void scatter(unsigned seed, float* points, unsigned long long first,
                        unsigned long long count) {
  const unsigned long long i = blockIdx.x * 1ULL * blockDim.x + threadIdx.x;
  if (i >= count) return;
  for (int axis = 0; axis < 3; ++axis)
    points[3 * i + axis] = coordinate(seed, 3 * (first + i) + axis);
}

// For each query, the nearest row of `table`, which every device has whole.
__global__ void nearest(const float3* queries, const float3* table, unsigned table_rows,
                        unsigned* index, float* distance, unsigned long long first,
                        unsigned long long count) {
  const unsigned long long i = blockIdx.x * 1ULL * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float3 query = queries[i];
  float least = 3.4e38f;
  unsigned best = 0;
  for (unsigned row = 0; row < table_rows; ++row) {
    const float3 d = {table[row].x - query.x, table[row].y - query.y, table[row].z - query.z};
    const float squared = d.x * d.x + d.y * d.y + d.z * d.z;
    if (squared < least) {
      least = squared;
      best = row;
    }
  }
  index[i] = best;
  distance[i] = sqrtf(least);
}
