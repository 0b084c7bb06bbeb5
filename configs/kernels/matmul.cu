#define TILE 16

// c = a b, for n x n matrices. A block goes through a and b in tiles that it shares.
__global__ void matmul(int n, const float* a, const float* b, float* c) {
  __shared__ float of_a[TILE][TILE], of_b[TILE][TILE];
  const int x = threadIdx.x, y = threadIdx.y;
  const size_t column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
  float sum = 0;
  for (int k = 0; k < n; k += TILE) {
    of_a[y][x] = row < n && k + x < n ? a[row * n + k + x] : 0;
    of_b[y][x] = column < n && k + y < n ? b[size_t(k + y) * n + column] : 0;
    __syncthreads();
    for (int i = 0; i < TILE; ++i) sum += of_a[y][i] * of_b[i][x];
    __syncthreads();
  }
  if (row < n && column < n) c[row * n + column] = sum;
}
