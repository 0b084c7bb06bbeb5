// A stencil whose time goes into arithmetic, not into memory.
kernel void costly(global const float* t, global float* u, int n) {
  const int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
  float value = t[i] + (y > 0 ? t[i - n] : 0) + (y < n - 1 ? t[i + n] : 0);
  for (int round = 0; round < 40; ++round) value = sqrt(value + round);
  u[i] = value + 0.5f * t[i];
}
