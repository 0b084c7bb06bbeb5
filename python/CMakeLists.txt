# In the build, the package lies beside the helpers: PYTHONPATH=build/bin/python finds it.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} gpuherd/*.py gpuherd/*.pyi gpuherd/py.typed)
set(staged ${PROJECT_BINARY_DIR}/bin/python)
file(MAKE_DIRECTORY ${staged}/gpuherd)
foreach(file IN LISTS sources ITEMS hydra_plugins snapshot_site)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${staged}/${file} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/start_calls.py ${PROJECT_BINARY_DIR}/bin/gpuherd-call SYMBOLIC)

# A stored call's process checks its version without the compiled module.
set(version_check ${PROJECT_SOURCE_DIR}/model/protocols/version_check.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_check})
file(READ ${version_check} header)
string(REGEX MATCH "kProtocolVersion = ([0-9]+)" found "${header}")
file(CONFIGURE OUTPUT ${staged}/gpuherd/_version.py
  CONTENT "EXACT_VERSION = \"${PROJECT_VERSION}+${CMAKE_MATCH_1}\"\n")

if(NOT GPUHERD_PYTHON)
  return()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
unset(nanobind_DIR CACHE)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_folder} NO_DEFAULT_PATH)

gpuherd_library(gpuherd_pool
  native/call_book.cpp native/call_source.cpp native/calls.cpp native/device_health.cpp native/peer.cpp
  native/pinned_copies.cpp native/pool_hosts.cpp native/relay.cpp native/relay_protocol.cpp native/remote_job.cpp
  native/pool_job.cpp native/pool_process.cpp native/process_pool.cpp native/scaler.cpp native/shared_memory.cpp)
target_link_libraries(gpuherd_pool PUBLIC gpuherd_client gpuherd_host_links)

nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE
  native/bind_kernels.cpp native/bind_memory.cpp native/bind_pool.cpp native/bind_queue.cpp
  native/module.cpp)
target_compile_options(_native PRIVATE ${GPUHERD_WARNINGS})
target_link_libraries(_native PRIVATE gpuherd_output gpuherd_pool)
# Other modules in the process may have another fmt or C++ library.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${staged}/gpuherd)
set_target_properties(_native PROPERTIES INSTALL_RPATH "")
add_dependencies(_native gpuherd)
