gpuherd_library(gpuherd_common
  arrays/dtype.cpp arrays/input_file.cpp arrays/layout.cpp arrays/npy.cpp
  arrays/intervals.cpp arrays/output_file.cpp arrays/values.cpp
  devices/device.cpp devices/device_nodes.cpp devices/discovery.cpp devices/identity.cpp
  devices/pci_address.cpp devices/probes.cpp devices/selection.cpp devices/visibility.cpp
  jobs/call_checks.cpp jobs/command_outcome.cpp jobs/end_hook.cpp jobs/file_plan.cpp
  jobs/job.cpp jobs/job_details.cpp jobs/job_edit.cpp
  jobs/job_environment.cpp jobs/kernel_call.cpp
  jobs/kernel_needs.cpp jobs/kernel_source.cpp jobs/launch.cpp jobs/ordering.cpp
  jobs/parameter_reads.cpp jobs/path_uses.cpp jobs/ranges.cpp jobs/source_tokens.cpp
  jobs/record_file.cpp jobs/report.cpp jobs/sibling_index.cpp jobs/small_job.cpp jobs/steps.cpp
  jobs/submission_checks.cpp jobs/value_filter.cpp
  json/document.cpp json/reading.cpp
  posix/environment.cpp posix/file.cpp posix/mapping.cpp posix/process.cpp
  posix/process_limits.cpp posix/process_tree.cpp posix/socket.cpp
  shell/shell_call.cpp shell/shell_context.cpp shell/shell_text.cpp shell/typed_variables.cpp
  text/encoding.cpp text/escape.cpp text/redraws.cpp text/strings.cpp text/units.cpp
  wire/channel.cpp wire/codec.cpp wire/ring.cpp
  places.cpp settings.cpp version.cpp)
target_include_directories(gpuherd_common SYSTEM PRIVATE ${BOOST_HEADERS} ${RAPIDJSON_HEADERS})
target_link_libraries(gpuherd_common
  PUBLIC ${GPUHERD_FMT} Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# From fmt 12 on, core.h has fmt::format only with this. Before, it compiles faster than format.h.
target_compile_definitions(gpuherd_common PUBLIC $<$<VERSION_GREATER_EQUAL:${fmt_VERSION},12>:FMT_DEPRECATED_HEAVY_CORE>)

set(back_ends OpenCL)
if(GPUHERD_HAS_CUDA)
  set(back_ends "CUDA ${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}, OpenCL")
endif()
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS
  "GPUHERD_VERSION=\"${PROJECT_VERSION}\";GPUHERD_BACK_ENDS=\"${back_ends}\"")

gpuherd_library(gpuherd_topology topology/topology.cpp)
target_link_libraries(gpuherd_topology PUBLIC gpuherd_common PRIVATE PkgConfig::HWLOC)
