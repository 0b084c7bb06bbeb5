// Each work-item takes 16 bytes. The build defines REAL and WIDTH: float and 4, or double and 2.
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define PASTE(a, b) a##b
#define WITH_WIDTH(name, width) PASTE(name, width)

kernel void each_element(global const REAL* in, global REAL* out, ulong first, ulong count) {
  const ulong item = (ulong)get_global_id(1) * get_global_size(0) + get_global_id(0);
  if ((item + 1) * WIDTH <= count) {
    WITH_WIDTH(vstore, WIDTH)(sqrt(WITH_WIDTH(vload, WIDTH)(item, in)), item, out);
    return;
  }
  for (ulong i = item * WIDTH; i < count; ++i) out[i] = sqrt(in[i]);
}
