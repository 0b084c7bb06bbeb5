# What the programs of this folder share. Nothing outside it links this.
gpuherd_library(gpuherd_cli all_users.cpp interrupts.cpp outcome.cpp program.cpp)
target_link_libraries(gpuherd_cli PUBLIC gpuherd_output PRIVATE CLI11::CLI11)

# The report's page goes into the program as one text.
set(page_scripts format.js timeline.js plot.js curves.js table.js page.js)
set(page_files report/page.html report/page.css)
foreach(name IN LISTS page_scripts)
  file(READ report/${name} script)
  string(APPEND REPORT_SCRIPT "${script}")
  list(APPEND page_files report/${name})
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
file(READ report/page.css REPORT_STYLE)
file(READ report/page.html REPORT_PAGE)
string(CONFIGURE "${REPORT_PAGE}" REPORT_PAGE @ONLY)
configure_file(report/report_page.hpp.in report_page.hpp @ONLY)

gpuherd_program(gpuherd
  foreground.cpp main.cpp shell_clock.cpp submission.cpp sweep_option.cpp term_options.cpp
  terminal_relay.cpp
  cancel.cpp check.cpp clean.cpp devices.cpp diff.cpp finish.cpp hold.cpp hosts.cpp logs.cpp metrics.cpp pause.cpp
  report.cpp report_curves.cpp rerun.cpp results.cpp retry.cpp run.cpp serve.cpp shell.cpp show.cpp status.cpp stop.cpp submit.cpp
  suspend.cpp trace.cpp update.cpp usage.cpp wait.cpp)
target_include_directories(gpuherd PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(gpuherd PRIVATE gpuherd_cli gpuherd_host_links)
add_dependencies(gpuherd gpuherd-agent gpuherd-doctor gpuherd-meet gpuherd-warden
  gpuherd-arbiter gpuherd-bind gpuherd-checkpoint gpuherd-dispatcher gpuherd-keeper gpuherd-monitor gpuherd-worker)

gpuherd_program(gpuherd-agent agent.cpp)
target_link_libraries(gpuherd-agent PRIVATE gpuherd_cli gpuherd_host_agent)

gpuherd_program(gpuherd-arbiter arbiter.cpp)
target_link_libraries(gpuherd-arbiter PRIVATE gpuherd_arbiter gpuherd_cli)

gpuherd_program(gpuherd-bind bind.cpp)
target_link_libraries(gpuherd-bind PRIVATE gpuherd_cli gpuherd_binding)

gpuherd_program(gpuherd-doctor
  doctor/drivers.cpp doctor/findings.cpp doctor/kernel_checks.cpp doctor/main.cpp doctor/process_checks.cpp doctor/system.cpp)
target_link_libraries(gpuherd-doctor PRIVATE gpuherd_cli gpuherd_hosts)

gpuherd_program(gpuherd-top top/lines.cpp top/main.cpp top/screen.cpp)
target_link_libraries(gpuherd-top PRIVATE gpuherd_cli PkgConfig::NCURSES)

function(gpuherd_cluster_program name mpi)
  gpuherd_program(${name} cluster.cpp ../cluster/world.cpp)
  target_link_libraries(${name} PRIVATE gpuherd_cli gpuherd_cluster ${mpi})
endfunction()

if(MPI_FOUND)
  gpuherd_cluster_program(gpuherd-cluster MPI::MPI_C)
  # Distributions install Open MPI and MPICH side by side, and users launch with either.
  pkg_check_modules(MPICH QUIET mpich)
  if(MPICH_FOUND AND NOT MPI_C_LIBRARIES MATCHES mpich)
    add_library(gpuherd_mpich INTERFACE)
    target_include_directories(gpuherd_mpich SYSTEM INTERFACE ${MPICH_INCLUDE_DIRS})
    target_link_libraries(gpuherd_mpich INTERFACE ${MPICH_LINK_LIBRARIES})
    gpuherd_cluster_program(gpuherd-cluster-mpich gpuherd_mpich)
  endif()
endif()
