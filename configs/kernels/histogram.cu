// Counts numbers from 0 to 1 in `bins` bins, first within each block.
__global__ void histogram(const float* x, unsigned count, unsigned* totals, unsigned bins) {
  extern __shared__ unsigned own[];
  for (unsigned bin = threadIdx.x; bin < bins; bin += blockDim.x) own[bin] = 0;
  __syncthreads();
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) atomicAdd(&own[unsigned(x[i] * bins)], 1);
  __syncthreads();
  for (unsigned bin = threadIdx.x; bin < bins; bin += blockDim.x) atomicAdd(&totals[bin], own[bin]);
}
