gpuherd_library(gpuherd_scheduler
  scheduler/command_scheduler.cpp scheduler/device_booking.cpp
  scheduler/device_choice.cpp scheduler/kernel_queue.cpp scheduler/nested_waits.cpp
  scheduler/rate_book.cpp
  scheduler/scheduler.cpp scheduler/tile_events.cpp scheduler/tile_handout.cpp
  scheduler/tile_sizing.cpp scheduler/usage.cpp scheduler/waiting_reasons.cpp
  scheduler/worker_track.cpp)
target_link_libraries(gpuherd_scheduler PUBLIC gpuherd_common)

gpuherd_library(gpuherd_store store/ledger.cpp store/schema.cpp store/sqlite.cpp store/store.cpp)
# CMake 4 has renamed the target.
target_link_libraries(gpuherd_store PUBLIC gpuherd_common
  PRIVATE $<IF:$<TARGET_EXISTS:SQLite3::SQLite3>,SQLite3::SQLite3,SQLite::SQLite3>)

gpuherd_program(gpuherd-dispatcher
  io/event_loop.cpp io/helper.cpp io/link.cpp io/log.cpp
  admission.cpp buffer_jobs.cpp command_jobs.cpp core.cpp eligibility.cpp file_jobs.cpp
  folder_lock.cpp gpu_monitor.cpp history.cpp job_lookup.cpp keepers.cpp main.cpp masks.cpp
  pauses.cpp queue_service.cpp reports.cpp server.cpp session.cpp site.cpp workers.cpp)
target_include_directories(gpuherd-dispatcher SYSTEM PRIVATE ${BOOST_HEADERS})
target_link_libraries(gpuherd-dispatcher PRIVATE gpuherd_scheduler gpuherd_store)

gpuherd_program(gpuherd-keeper keeper/command.cpp keeper/job_log.cpp keeper/keeper.cpp keeper/main.cpp)
gpuherd_publish_headers(gpuherd-keeper)
target_link_libraries(gpuherd-keeper PRIVATE gpuherd_common)

gpuherd_program(gpuherd-monitor monitor/main.cpp monitor/nvml.cpp)
gpuherd_publish_headers(gpuherd-monitor)
target_link_libraries(gpuherd-monitor PRIVATE gpuherd_topology)
