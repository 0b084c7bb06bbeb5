// Shared by both languages: a coordinate in [0, 1) that looks random.
#ifndef __CUDACC__
#define __device__
#endif

__device__ float coordinate(unsigned seed, unsigned index) {
  unsigned bits = (index + seed * 0x9e3779b9u) * 0x85ebca6bu;
  bits = (bits ^ (bits >> 15)) * 0xc2b2ae35u;
  return ((bits ^ (bits >> 13)) & 0xffffff) / 16777216.0f;
}
