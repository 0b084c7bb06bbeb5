# Each source folder is a target that sees only its own headers and those of the targets it links,
# so an include that crosses the layers the wrong way fails to build.

set(GPUHERD_WARNINGS -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
    -Wnon-virtual-dtor -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 and 13 report these inside libstdc++'s own string, optional and variant.
  list(APPEND GPUHERD_WARNINGS -Wno-restrict -Wno-maybe-uninitialized)
  # In a unity build, it takes every file for a header.
  list(APPEND GPUHERD_WARNINGS -Wno-subobject-linkage)
endif()
if(GPUHERD_WARNINGS_AS_ERRORS)
  list(APPEND GPUHERD_WARNINGS -Werror)
endif()

# Makes the current folder's headers reachable as "gpuherd/<folder>/..." for users of `target`.
function(gpuherd_publish_headers target)
  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
  string(REPLACE / - name "${folder}")
  set(root "${PROJECT_BINARY_DIR}/include/${name}")
  get_filename_component(parent "${root}/gpuherd/${folder}" DIRECTORY)
  file(MAKE_DIRECTORY "${parent}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${root}/gpuherd/${folder}" SYMBOLIC)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${root}>")
endfunction()

function(gpuherd_library target)
  add_library(${target} STATIC ${ARGN})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE ${GPUHERD_WARNINGS})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  gpuherd_publish_headers(${target})
endfunction()

# The helpers that are built, and beside them what a call's process runs.
function(gpuherd_install_helpers folder)
  foreach(helper agent arbiter bind checkpoint cluster cluster-mpich dispatcher doctor keeper meet monitor top warden worker)
    if(TARGET gpuherd-${helper})
      install(TARGETS gpuherd-${helper} ${ARGN} DESTINATION ${folder})
    endif()
  endforeach()
  install(PROGRAMS ${PROJECT_SOURCE_DIR}/python/start_calls.py DESTINATION ${folder} RENAME gpuherd-call)
  foreach(module __init__ _calls _keeper _on_import _results _sources _threads _warm)
    install(FILES ${PROJECT_SOURCE_DIR}/python/gpuherd/${module}.py DESTINATION ${folder}/python/gpuherd)
  endforeach()
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/python/snapshot_site DESTINATION ${folder}/python PATTERN __pycache__ EXCLUDE)
  install(FILES ${PROJECT_BINARY_DIR}/bin/python/gpuherd/_version.py DESTINATION ${folder}/python/gpuherd)
endfunction()

function(gpuherd_program target)
  add_executable(${target} ${ARGN})
  target_compile_options(${target} PRIVATE ${GPUHERD_WARNINGS})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endfunction()
