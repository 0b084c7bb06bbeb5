gpuherd_program(bench-through-library through_library.cpp)
target_link_libraries(bench-through-library PRIVATE gpuherd::client)

gpuherd_program(bench-opencl-by-hand opencl_by_hand.cpp)
target_link_libraries(bench-opencl-by-hand PRIVATE OpenCL::OpenCL)

gpuherd_program(bench-simulated simulated.cpp)
target_link_libraries(bench-simulated PRIVATE gpuherd_simulator)

gpuherd_program(bench-nodes nodes.cpp)
target_link_libraries(bench-nodes PRIVATE gpuherd_simulator)

gpuherd_program(bench-crashes crashes.cpp)
target_link_libraries(bench-crashes PRIVATE gpuherd_simulator)

if(GPUHERD_HAS_CUDA)
  set(GPUHERD_BENCH_ARCHITECTURE sm_90 CACHE STRING "What the hand-written peers are compiled for")
  set(program "${PROJECT_BINARY_DIR}/bin/bench-cuda-by-hand")
  add_custom_command(OUTPUT "${program}"
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -O3 -std=c++20 --expt-relaxed-constexpr
            -arch=${GPUHERD_BENCH_ARCHITECTURE} -Xcompiler -fno-math-errno -o "${program}"
            "${CMAKE_CURRENT_SOURCE_DIR}/cuda_by_hand.cu"
    DEPENDS cuda_by_hand.cu measure.hpp ../kernels/square_root.cu ../configs/kernels/mandelbrot.cu
            ../configs/kernels/axpy.cu ../configs/kernels/heat.cu ../configs/kernels/matmul.cu
            ../configs/kernels/flow.cu periodic_stencil.cu
    VERBATIM)
  add_custom_target(bench_by_hand ALL DEPENDS "${program}")
endif()
