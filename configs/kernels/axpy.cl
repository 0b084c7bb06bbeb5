// z = a x + y
kernel void axpy(float a, global const float* x, global const float* y, global float* z,
                 ulong first, ulong count) {
  const ulong i = get_global_id(0);
  if (i < count) z[i] = a * x[i] + y[i];
}
