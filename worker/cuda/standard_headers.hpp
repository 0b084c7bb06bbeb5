// NVRTC has no standard headers; these stand in for the ones that kernels include by habit.
#pragma once

#include <array>

namespace gpuherd::cuda {

struct StandInHeader {
  const char* name;
  const char* text = "";
};

// The 64-bit types are those that the toolkit's own headers declare under NVRTC.
inline constexpr const char* kIntegerTypes = R"(#pragma once
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
namespace std {
using ::int8_t; using ::int16_t; using ::int32_t; using ::int64_t; using ::size_t;
using ::uint8_t; using ::uint16_t; using ::uint32_t; using ::uint64_t;
})";

inline constexpr const char* kMathConstants = R"(#pragma once
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif
#define M_PI 3.14159265358979323846
)";

// The toolkit's own also has the algorithms that are started from the host, which NVRTC refuses.
inline constexpr const char* kCubForKernels = R"(#pragma once
#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_exchange.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_exchange.cuh>
#include <cub/warp/warp_load.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cub/warp/warp_store.cuh>
)";

inline constexpr auto kStandInHeaders = std::to_array<StandInHeader>({
    {"stdint.h", kIntegerTypes},
    {"cstdint", "#include <stdint.h>"},
    {"stddef.h"},
    {"cstddef", "#include <stdint.h>"},
    {"math.h", kMathConstants},
    {"cmath", "#include <math.h>"},
    {"stdio.h"},
    {"cstdio"},
    {"stdlib.h"},
    {"cstdlib"},
    {"assert.h"},
    {"cassert"},
    {"cuda.h"},
    {"cuda_runtime.h"},
    {"device_launch_parameters.h"},
    {"cub/cub.cuh", kCubForKernels},
});

}  // namespace gpuherd::cuda
