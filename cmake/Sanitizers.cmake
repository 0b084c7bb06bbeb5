# Helper programs have no terminal, and a dispatcher that dies is replaced unnoticed. So every
# process writes its sanitizer's report to a file, and a last test fails if there is one.
set(reports "${PROJECT_BINARY_DIR}/reports")
set(per_program "${PROJECT_BINARY_DIR}/sanitizer-options")

# The tests run kernels that crash on purpose. GCC 12 misreads the thread-local storage of drivers.
file(WRITE "${per_program}/gpuherd-worker" "handle_segv=0 intercept_tls_get_addr=0")
# The fake NVML crashes on purpose too.
file(WRITE "${per_program}/gpuherd-monitor" "handle_segv=0")
# Plug-ins of hwloc and MPI leak, and are unloaded before a suppression could name them.
foreach(program gpuherd-bind gpuherd-cluster-mpich example-mpi-ranks)
  file(WRITE "${per_program}/${program}" "detect_leaks=0")
endforeach()

# Open MPI's TCP plug-in also takes its own locks in both orders.
foreach(program gpuherd-cluster test-late-report)
  file(WRITE "${per_program}/${program}" "detect_leaks=0 detect_deadlocks=0")
endforeach()

# CPython frees little at its exit. The tests' functions crash on purpose too, and fork beside threads.
# A warm process leaves by `os._exit`, and so joins no thread.
foreach(program python python3)
  file(WRITE "${per_program}/${program}"
    "detect_leaks=0 handle_abort=0 handle_segv=0 die_after_fork=0 report_thread_leaks=0")
endforeach()

# PoCL keeps its compiler once it has built a kernel, and has no symbols to say so more narrowly.
file(WRITE "${per_program}/known-leaks" "leak:libpocl.so\nleak:libLLVM\n")
# TSan does not see the atomics of libraries that were built without it.
file(WRITE "${per_program}/known-races" "race:libzmq\nrace:onnxruntime\n")

set(options "allocator_may_return_null=1:log_path=${reports}/report:log_exe_name=1")
string(APPEND options ":include_if_exists=${per_program}/%b")
set_property(TEST units system APPEND PROPERTY ENVIRONMENT
  # GCC's UBSan ignores log_path beside ASan, so it aborts, and ASan reports that.
  "UBSAN_OPTIONS=abort_on_error=1:print_stacktrace=1"
  # CUDA maps memory where ASan's gap would be.
  "ASAN_OPTIONS=handle_abort=1:protect_shadow_gap=0:${options}"
  "LSAN_OPTIONS=suppressions=${per_program}/known-leaks:print_suppressions=0"
  "TSAN_OPTIONS=suppressions=${per_program}/known-races:${options}"
  # TSan does not see how the threads of NumPy's BLAS wait for each other.
  "OPENBLAS_NUM_THREADS=1"
  # MPICH's transport would hook the calls that TSan hooks, and crash.
  "UCX_MEM_EVENTS=no")

add_test(NAME clear-reports COMMAND sh -c [[rm -rf "$0" && mkdir -m 1777 "$0"]] "${reports}")
# That one line is no finding: a helper was killed during its last search for leaks.
add_test(NAME no-reports COMMAND sh -c [[! grep -rhv "Unable to get registers" "$0"]] "${reports}")
set_tests_properties(clear-reports PROPERTIES FIXTURES_SETUP reports)
set_tests_properties(no-reports PROPERTIES FIXTURES_CLEANUP reports)
set_tests_properties(units system PROPERTIES FIXTURES_REQUIRED reports)
