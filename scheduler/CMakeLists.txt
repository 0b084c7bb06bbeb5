# Pure: no I/O and no clock.
gpuherd_library(gpuherd_scheduler
  arbitration.cpp closest_devices.cpp device_booking.cpp explain.cpp forecast.cpp grant_book.cpp health_tracker.cpp
  host_booking.cpp node.cpp node_round.cpp packing.cpp preemption.cpp reservations.cpp room.cpp scheduler.cpp scoring.cpp
  waiting_line.cpp waiting_requests.cpp)
target_link_libraries(gpuherd_scheduler PUBLIC gpuherd_model)
