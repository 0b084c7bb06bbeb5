#define TILE 16

// c = a b, for n x n matrices. A group goes through a and b in tiles that it shares.
kernel void matmul(int n, global const float* a, global const float* b, global float* c) {
  local float of_a[TILE][TILE], of_b[TILE][TILE];
  const int x = get_local_id(0), y = get_local_id(1);
  const size_t column = get_global_id(0), row = get_global_id(1);
  float sum = 0;
  for (int k = 0; k < n; k += TILE) {
    of_a[y][x] = row < n && k + x < n ? a[row * n + k + x] : 0;
    of_b[y][x] = column < n && k + y < n ? b[(size_t)(k + y) * n + column] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < TILE; ++i) sum += of_a[y][i] * of_b[i][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (row < n && column < n) c[row * n + column] = sum;
}
