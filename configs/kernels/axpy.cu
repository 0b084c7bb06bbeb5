// z = a x + y
__global__ void axpy(float a, const float* x, const float* y, float* z, unsigned long long first,
                     unsigned long long count) {
  const unsigned long long i = blockIdx.x * 1ULL * blockDim.x + threadIdx.x;
  if (i < count) z[i] = a * x[i] + y[i];
}
