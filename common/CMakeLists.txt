gpuherd_library(gpuherd_common
  arrays/dtype.cpp arrays/input_file.cpp arrays/layout.cpp arrays/npy.cpp
  arrays/intervals.cpp arrays/output_file.cpp arrays/values.cpp
  devices/device.cpp devices/device_nodes.cpp devices/discovery.cpp devices/identity.cpp
  devices/pci_address.cpp devices/probes.cpp devices/selection.cpp devices/visibility.cpp
  json/document.cpp json/reading.cpp
  posix/environment.cpp posix/file.cpp posix/helper_programs.cpp posix/mapping.cpp posix/process.cpp
  posix/process_limits.cpp posix/process_tree.cpp posix/socket.cpp posix/tool.cpp
  shell/shell_context.cpp shell/shell_text.cpp
  text/encoding.cpp text/escape.cpp text/redraws.cpp text/strings.cpp text/units.cpp
  wire/channel.cpp wire/codec.cpp version.cpp)
target_include_directories(gpuherd_common SYSTEM PRIVATE ${BOOST_HEADERS})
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

gpuherd_library(gpuherd_io io/event_loop.cpp io/helper.cpp io/link.cpp io/log.cpp)
target_include_directories(gpuherd_io SYSTEM PRIVATE ${BOOST_HEADERS})
target_link_libraries(gpuherd_io PUBLIC gpuherd_common)

gpuherd_library(gpuherd_sqlite sqlite/sqlite.cpp)
# CMake 4 has renamed the target.
target_link_libraries(gpuherd_sqlite PUBLIC gpuherd_common
  PRIVATE $<IF:$<TARGET_EXISTS:SQLite3::SQLite3>,SQLite3::SQLite3,SQLite::SQLite3>)
