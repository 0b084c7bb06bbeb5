find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

gpuherd_program(gpuherd-tests
  support/main.cpp arbiter/arbiter_test.cpp client/client_test.cpp client/lease_test.cpp
  client/overlaps_test.cpp common/parameter_reads_test.cpp dispatcher/path_turns_test.cpp
  common/devices_test.cpp common/formats_test.cpp common/job_file_test.cpp common/job_keys_test.cpp
  common/shell_text_test.cpp common/text_test.cpp common/values_test.cpp
  dispatcher/balance_test.cpp dispatcher/crash_test.cpp dispatcher/health_test.cpp dispatcher/interleaving_test.cpp
  dispatcher/leasing_test.cpp dispatcher/placement_test.cpp dispatcher/planning_test.cpp
  dispatcher/footprint_test.cpp dispatcher/structures_test.cpp dispatcher/usage_test.cpp
  fuzz/targets_test.cpp hosts/hosts_test.cpp
  kernels/grid_test.cpp worker/backend_test.cpp worker/courier_test.cpp worker/engine_test.cpp
  worker/route_trial_test.cpp
  worker/steps_test.cpp worker/streaming_copy_test.cpp)
if(GPUHERD_HAS_CUDA)
  target_sources(gpuherd-tests PRIVATE worker/nvrtc_test.cpp)
endif()
# The scheduler and the worker each have a `Resource`.
set_source_files_properties(hosts/hosts_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(gpuherd-tests PRIVATE
  "GPUHERD_PROGRAMS=\"${PROJECT_BINARY_DIR}/bin\"" "GPUHERD_SOURCE=\"${PROJECT_SOURCE_DIR}\"")
# Optimizing the tests' own code would take longer than running it.
target_compile_options(gpuherd-tests PRIVATE -O0)
target_link_libraries(gpuherd-tests PRIVATE
  gpuherd_client gpuherd_fuzz_targets gpuherd_simulator gpuherd_worker
  GTest::gmock GTest::gtest rapidcheck)
add_dependencies(gpuherd-tests gpuherd)

add_library(gpuherd_simulator STATIC simulator/clients.cpp simulator/crashes.cpp
  simulator/fake_lab.cpp simulator/fake_runners.cpp simulator/lab.cpp simulator/mixed_load.cpp simulator/simulator.cpp simulator/world.cpp)
target_include_directories(gpuherd_simulator PUBLIC .)
target_compile_options(gpuherd_simulator PRIVATE ${GPUHERD_WARNINGS})
target_link_libraries(gpuherd_simulator PUBLIC gpuherd_job_loop gpuherd_sharing)

add_library(gpuherd_fuzz_targets STATIC fuzz/main.cpp fuzz/targets.cpp)
target_include_directories(gpuherd_fuzz_targets PUBLIC .)
target_compile_definitions(gpuherd_fuzz_targets PRIVATE "GPUHERD_SOURCE=\"${PROJECT_SOURCE_DIR}\"")
target_compile_options(gpuherd_fuzz_targets PRIVATE ${GPUHERD_WARNINGS} -O0)
target_link_libraries(gpuherd_fuzz_targets PUBLIC gpuherd_hosts gpuherd_jobfile gpuherd_sharing)
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  gpuherd_program(gpuherd-fuzz $<TARGET_OBJECTS:gpuherd_fuzz_targets>)
  target_link_libraries(gpuherd-fuzz PRIVATE gpuherd_hosts gpuherd_jobfile gpuherd_sharing -fsanitize=fuzzer)
endif()

if(MPI_FOUND)
  gpuherd_program(test-late-report cluster/late_report.cpp ../cluster/world.cpp)
  target_link_libraries(test-late-report PRIVATE gpuherd_cluster MPI::MPI_C)
endif()

foreach(fake clock device_cgroup drivers opencl_driver)
  add_library(fake_${fake} MODULE fakes/${fake}.cpp)
  target_include_directories(fake_${fake} PRIVATE .)
  # Programs without a sanitizer load them too, as mpirun does.
  target_compile_options(fake_${fake} PRIVATE ${GPUHERD_WARNINGS} -O0 -fno-sanitize=all)
  target_link_options(fake_${fake} PRIVATE -fno-sanitize=all)
  target_link_libraries(fake_${fake} PRIVATE nlohmann_json::nlohmann_json)
  set_target_properties(fake_${fake} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/fakes")
endforeach()

target_sources(fake_drivers PRIVATE fakes/checkpoints.cpp)

find_program(Python_EXECUTABLE python3 REQUIRED)
add_test(NAME units COMMAND gpuherd-tests --gtest_brief=1)
set(tests_python ${Python_EXECUTABLE})
if(GPUHERD_PYTHON AND CMAKE_CXX_FLAGS MATCHES -fsanitize=)
  include(../cmake/SanitizedPython.cmake)
  set(tests_python sanitized-python)
endif()
add_test(NAME system COMMAND ${tests_python} -m pytest -n 2 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_property(TEST system PROPERTY ENVIRONMENT "GPUHERD_TEST_BUILD=${PROJECT_BINARY_DIR}"
  # For the test that builds a program against the installed library.
  "CXX=${CMAKE_CXX_COMPILER}" "CXXFLAGS=${CMAKE_CXX_FLAGS}" "LDFLAGS=${CMAKE_EXE_LINKER_FLAGS}")
if(CMAKE_CXX_FLAGS MATCHES -fsanitize=)
  include(../cmake/Sanitizers.cmake)
endif()
