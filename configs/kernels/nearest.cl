#include "coordinate.h"

// Makes points to search among. A row is a point of three coordinates.
kernel void scatter(uint seed, global float* points, ulong first, ulong count) {
  const ulong i = get_global_id(0);
  if (i >= count) return;
  for (int axis = 0; axis < 3; ++axis)
    points[3 * i + axis] = coordinate(seed, 3 * (first + i) + axis);
}

// For each query, the nearest row of `table`, which every device has whole.
kernel void nearest(global const float* queries, global const float* table, uint table_rows,
                    global uint* index, global float* distance, ulong first, ulong count) {
  const ulong i = get_global_id(0);
  if (i >= count) return;
  const float3 query = vload3(i, queries);
  float least = FLT_MAX;
  uint best = 0;
  for (uint row = 0; row < table_rows; ++row) {
    const float3 d = vload3(row, table) - query;
    const float squared = dot(d, d);
    if (squared < least) {
      least = squared;
      best = row;
    }
  }
  index[i] = best;
  distance[i] = sqrt(least);
}
