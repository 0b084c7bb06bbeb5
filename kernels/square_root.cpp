#include "gpuherd/kernels/square_root.hpp"

// The assembler includes a file between two symbols.
#define GPUHERD_EMBED(name, path)                                                        \
  asm(".pushsection .rodata\n.balign 16\n" #name "_begin:\n.incbin \"" path "\"\n" #name \
      "_end:\n.popsection");                                                             \
  extern "C" const char name##_begin[], name##_end[]

GPUHERD_EMBED(gpuherd_opencl, GPUHERD_OPENCL_SOURCE);

std::string_view gpuherd::square_root_opencl() {
  return {gpuherd_opencl_begin, gpuherd_opencl_end};
}

#ifdef GPUHERD_FATBIN
GPUHERD_EMBED(gpuherd_fatbin, GPUHERD_FATBIN);

std::string_view gpuherd::square_root_fatbin() {
  return {gpuherd_fatbin_begin, gpuherd_fatbin_end};
}

int gpuherd::square_root_lowest_architecture() {
  return GPUHERD_LOWEST_ARCHITECTURE;
}
#endif
