gpuherd_library(gpuherd_worker
  array_io.cpp backend.cpp engine.cpp file_writer.cpp includes.cpp kernel_cache.cpp kernel_library.cpp lane.cpp
  leased_ring.cpp mover.cpp nvml_probe.cpp pipeline.cpp pulse.cpp reach_probe.cpp route_trial.cpp
  shared_object.cpp signature.cpp small_jobs.cpp stage.cpp streaming_copy.cpp
  output_reads.cpp reduction_probe.cpp streamed_route.cpp tile.cpp verification.cpp window.cpp worker.cpp
  opencl/backend.cpp opencl/build_log.cpp opencl/cut_source.cpp opencl/fused_source.cpp
  opencl/memory.cpp opencl/stream.cpp
  opencl/parameters.cpp opencl/probe.cpp
  steps/courier.cpp steps/division.cpp steps/holdings.cpp steps/resident_arrays.cpp
  steps/steps_run.cpp steps/steps_thread.cpp steps/team.cpp)
target_include_directories(gpuherd_worker SYSTEM PRIVATE ${BOOST_HEADERS})
target_link_libraries(gpuherd_worker
  PUBLIC gpuherd_model gpuherd_kernels
  PRIVATE gpuherd_topology OpenCL::OpenCL)

if(GPUHERD_HAS_CUDA)
  target_sources(gpuherd_worker PRIVATE cuda/backend.cpp cuda/context.cpp cuda/device_source.cpp
                                        cuda/driver.cpp cuda/memory.cpp cuda/nvrtc.cpp cuda/probe.cpp
                                        cuda/toolkit.cpp cuda/variables.cpp)
  target_compile_definitions(gpuherd_worker PUBLIC GPUHERD_HAS_CUDA)
  target_include_directories(gpuherd_worker SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

gpuherd_program(gpuherd-worker main.cpp self_check.cpp)
target_link_libraries(gpuherd-worker PRIVATE gpuherd_worker)
