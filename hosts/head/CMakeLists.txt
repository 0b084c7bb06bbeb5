gpuherd_library(gpuherd_hosts
  code_sender.cpp folder_proofs.cpp guest_attempt.cpp host.cpp host_link.cpp host_runner.cpp hosts.cpp
  inbox.cpp local_part.cpp orders.cpp slurm_calls.cpp slurm_pool.cpp)
target_link_libraries(gpuherd_hosts PUBLIC gpuherd_host_links gpuherd_io gpuherd_scheduler)
