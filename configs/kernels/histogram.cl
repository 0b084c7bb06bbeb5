// Counts numbers from 0 to 1 in `bins` bins, first within each group.
kernel void histogram(global const float* x, uint count, global uint* totals, uint bins,
                      local uint* own) {
  for (uint bin = get_local_id(0); bin < bins; bin += get_local_size(0)) own[bin] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint i = get_global_id(0);
  if (i < count) atomic_inc(&own[(uint)(x[i] * bins)]);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint bin = get_local_id(0); bin < bins; bin += get_local_size(0))
    atomic_add(&totals[bin], own[bin]);
}
