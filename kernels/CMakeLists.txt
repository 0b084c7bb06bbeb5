gpuherd_library(gpuherd_kernels built_in.cpp)
set(embedded "${CMAKE_CURRENT_SOURCE_DIR}/square_root.cl")
target_compile_definitions(gpuherd_kernels PRIVATE "GPUHERD_OPENCL_SOURCE=\"${embedded}\"")

if(GPUHERD_HAS_CUDA)
  # Machine code runs on later minor versions too, and the PTX on everything newer.
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known)
  set(architectures "")
  foreach(architecture 35 50 60 70 75 80 86 89 90 100 120)
    if(known MATCHES "sm_${architecture}\n")
      list(APPEND architectures ${architecture})
      list(APPEND code_flags -gencode arch=compute_${architecture},code=sm_${architecture})
    endif()
  endforeach()
  list(GET architectures 0 lowest)
  list(APPEND code_flags -gencode arch=compute_${lowest},code=compute_${lowest})

  set(fatbin "${CMAKE_CURRENT_BINARY_DIR}/square_root.fatbin")
  add_custom_command(OUTPUT "${fatbin}"
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -std=c++17 --expt-relaxed-constexpr --ftz=false
            -Wno-deprecated-gpu-targets ${code_flags} -o "${fatbin}"
            "${CMAKE_CURRENT_SOURCE_DIR}/square_root.cu"
    DEPENDS square_root.cu grid.hpp
    COMMENT "Compiling the square root for ${architectures}"
    VERBATIM)
  target_sources(gpuherd_kernels PRIVATE "${fatbin}")
  list(APPEND embedded "${fatbin}")
  target_compile_definitions(gpuherd_kernels PRIVATE
    "GPUHERD_FATBIN=\"${fatbin}\"" GPUHERD_LOWEST_ARCHITECTURE=${lowest})
else()
  file(CONFIGURE OUTPUT no.fatbin CONTENT "")
  target_compile_definitions(gpuherd_kernels PRIVATE "GPUHERD_FATBIN=\"${CMAKE_CURRENT_BINARY_DIR}/no.fatbin\"")
endif()

set_source_files_properties(built_in.cpp PROPERTIES OBJECT_DEPENDS "${embedded}")
# A compiler cache cannot see what the assembler includes.
set_target_properties(gpuherd_kernels PROPERTIES CXX_COMPILER_LAUNCHER "")
