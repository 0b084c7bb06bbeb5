// Diffusion in a periodic cube, whose side is a power of two.
#define AT(i, j, k) (((size_t)((k) & (n - 1)) * n + ((j) & (n - 1))) * n + ((i) & (n - 1)))

kernel void periodic(global const float* t, global float* u, int n) {
  const int x = get_global_id(0);
  const int y = get_global_id(1);
  const int z = get_global_id(2);
  u[AT(x, y, z)] =
      0.125f * (2 * t[AT(x, y, z)] + t[AT(x - 1, y, z)] + t[AT(x + 1, y, z)] + t[AT(x, y - 1, z)] +
                t[AT(x, y + 1, z)] + t[AT(x, y, z - 1)] + t[AT(x, y, z + 1)]);
}
