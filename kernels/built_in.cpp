#include "gpuherd/kernels/built_in.hpp"

#include <map>

// The assembler includes a file between two symbols. Unless they are hidden, Arm's linker gives
// both the same address.
#define GPUHERD_EMBED(name, path)                                                        \
  asm(".pushsection .rodata\n.balign 16\n" #name "_begin:\n.incbin \"" path "\"\n" #name \
      "_end:\n.popsection");                                                             \
  extern "C" [[gnu::visibility("hidden")]] const char name##_begin[], name##_end[]

GPUHERD_EMBED(gpuherd_opencl, GPUHERD_OPENCL_SOURCE);
GPUHERD_EMBED(gpuherd_fatbin, GPUHERD_FATBIN);

gpuherd::BuiltInCode gpuherd::code_of_built_in(std::string_view name) {
  static const std::map<std::string_view, BuiltInCode> kCode{
      {"sqrt",
       {{gpuherd_opencl_begin, gpuherd_opencl_end}, {gpuherd_fatbin_begin, gpuherd_fatbin_end}}}};
  return kCode.at(name);
}

#ifdef GPUHERD_LOWEST_ARCHITECTURE
int gpuherd::lowest_built_in_architecture() {
  return GPUHERD_LOWEST_ARCHITECTURE;
}
#endif
