// Numbers from 0 to 1 that look random, as input for the other examples.
kernel void noise(global float* x, uint seed, uint count) {
  const uint i = get_global_id(0);
  uint bits = i + seed * 0x9e3779b9u;
  for (int round = 0; round < 3; ++round) bits = (bits ^ (bits >> 15)) * 0x2c1b3c6du;
  if (i < count) x[i] = (bits >> 8) / 16777216.0f;
}
