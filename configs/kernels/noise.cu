// Numbers from 0 to 1 that look random, as input for the other examples.
__global__ void noise(float* x, unsigned seed, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned bits = i + seed * 0x9e3779b9u;
  for (int round = 0; round < 3; ++round) bits = (bits ^ (bits >> 15)) * 0x2c1b3c6du;
  if (i < count) x[i] = (bits >> 8) / 16777216.0f;
}
