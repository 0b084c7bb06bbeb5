# Pure: no I/O and no clock.
gpuherd_library(gpuherd_queue
  placement/command_scheduler.cpp placement/device_booking.cpp placement/device_choice.cpp
  placement/forecast.cpp placement/giving_way.cpp placement/grant_book.cpp
  placement/granted_commands.cpp placement/granted_workers.cpp placement/host_booking.cpp
  placement/kernel_queue.cpp placement/node_scheduler.cpp placement/placement.cpp
  placement/planning_ahead.cpp placement/rate_book.cpp placement/team_handout.cpp placement/tile_events.cpp
  placement/tile_handout.cpp placement/tile_leases.cpp placement/tile_sizing.cpp
  placement/waiting_line.cpp placement/worker_track.cpp
  queue/attempts.cpp queue/dependencies.cpp queue/eligibility.cpp queue/job_queue.cpp queue/job_set.cpp
  queue/nested_waits.cpp queue/path_turns.cpp queue/range_index.cpp queue/suspensions.cpp queue/sweeps.cpp queue/waiting_jobs.cpp)
target_link_libraries(gpuherd_queue PUBLIC gpuherd_model)

gpuherd_library(gpuherd_store
  store/failures.cpp store/format_5.cpp store/job_rows.cpp
  store/ledger.cpp store/queries.cpp store/schema.cpp store/store.cpp)
target_link_libraries(gpuherd_store PUBLIC gpuherd_model gpuherd_sqlite)

# All that the simulation of crashes runs.
gpuherd_library(gpuherd_job_loop
  server/admission.cpp server/history.cpp server/job_edits.cpp server/job_lookup.cpp server/job_loop.cpp
)
target_link_libraries(gpuherd_job_loop PUBLIC gpuherd_queue gpuherd_store)

gpuherd_program(gpuherd-dispatcher
  executors/buffer_executor.cpp executors/command_executor.cpp executors/command_moves.cpp
  executors/failing_inits.cpp executors/file_executor.cpp executors/keeper_moves.cpp executors/keeper_records.cpp
  executors/job_order.cpp executors/keepers.cpp executors/leases.cpp executors/strays.cpp executors/workers.cpp
  server/arbiter_link.cpp server/dispatcher.cpp server/end_hooks.cpp server/folder_lock.cpp
  server/gpu_monitor.cpp server/masks.cpp server/pauses.cpp server/reports.cpp server/second_look.cpp
  server/server.cpp
  server/session.cpp setup/setup.cpp main.cpp)
target_link_libraries(gpuherd-dispatcher PRIVATE gpuherd_devices gpuherd_job_loop)
